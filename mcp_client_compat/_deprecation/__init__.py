"""Deprecation notices, and the parsers that extract them from definitions, results and HTTP headers."""
