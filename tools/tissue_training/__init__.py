"""Train the tissue network on simulated scans. Only this package needs PyTorch for it; inference does not."""
