"""The compatibility layer over mcp 1 and mcp 2, including every use of their private APIs."""
