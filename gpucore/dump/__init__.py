"""Files, or a live process, as one address space with threads and mappings."""
