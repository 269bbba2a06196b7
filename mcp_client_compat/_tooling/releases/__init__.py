"""Find, check and pin the newer releases of a server that `npx` or `uvx` runs."""
