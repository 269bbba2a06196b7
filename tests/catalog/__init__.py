"""Tests of listings, version selection and filters."""
