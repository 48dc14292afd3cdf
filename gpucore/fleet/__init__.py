"""Many cores: finding them, analysing each in isolation, and keeping and summing up the results."""
