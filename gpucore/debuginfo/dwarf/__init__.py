"""Readers of DWARF 2 to 5 that touch only what is asked for. They run only when the cache has no answer."""
