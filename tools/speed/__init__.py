"""Benchmarks of speed, each beside its peer."""
