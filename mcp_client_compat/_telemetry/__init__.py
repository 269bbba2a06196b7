"""Events, logging, metrics and the usage file."""
