"""How often the verdict is right (docs/accuracy.md). No fault here shares code with the training."""
