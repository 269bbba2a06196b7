"""Ranking of the successors of removed tools, and drafting of adapters for them."""
