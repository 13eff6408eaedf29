"""Reviewing: the decisions, how a study stands after them, and the page on which they are made."""
