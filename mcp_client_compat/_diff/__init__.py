"""Comparison of two definitions, as a list of classified changes."""
