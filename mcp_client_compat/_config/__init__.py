"""Settings, the settings file, and the server configuration files of MCP hosts."""
