"""ROCr's object graph, from an address space to records."""
