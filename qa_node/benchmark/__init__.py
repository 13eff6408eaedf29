"""Train detectors and evaluate them on the 17 anomaly groups: data sets, suites and metrics."""
