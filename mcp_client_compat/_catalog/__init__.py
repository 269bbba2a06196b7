"""Listings, the lockfile, the catalog derived from them, and call routing."""
