"""JSON Schema traversal, comparison, editing and validation."""
