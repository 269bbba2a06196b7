"""MCP constants, data types and interfaces that do not depend on the SDK."""
