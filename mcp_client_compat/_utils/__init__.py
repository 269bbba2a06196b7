"""General-purpose helpers with no MCP logic."""
