"""Our speed beside the stock SDK's. Run `make bench`, or `python -m benchmarks --help`."""
