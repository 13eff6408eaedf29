"""The training of the anomaly network (models/anomaly.md)."""
