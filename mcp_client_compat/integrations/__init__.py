"""Adapters for the frameworks that need one. Each module imports its framework only when it is used."""
