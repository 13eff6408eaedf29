"""Corrections of a scan's images, one module for each kind. `pipeline.repair` chooses them and checks their result."""
