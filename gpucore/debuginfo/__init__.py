"""The libraries of a process: their files, symbols, type layouts, lines and unwind tables."""
