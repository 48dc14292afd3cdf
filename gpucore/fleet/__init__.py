"""Many cores: discovery, signatures, the store and the workers."""
