"""Application of adapters to arguments, input schemas and results."""
