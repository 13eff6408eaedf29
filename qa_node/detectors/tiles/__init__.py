"""The default detector. models/tiles.md describes it."""
