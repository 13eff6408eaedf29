"""What users do not install: the training of the shipped networks, and evaluation."""
