"""Tests of the deprecation notice parsers."""
