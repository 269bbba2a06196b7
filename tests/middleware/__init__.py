"""Tests of `mcp_client_compat._middleware`."""
