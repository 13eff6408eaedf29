"""Recipes and model cards of the detectors."""
