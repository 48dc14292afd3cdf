"""Libraries, symbols, DWARF and stacks. Nothing here knows of ROCm.

Start from `modules.Modules`. A `Module` gives symbols and class layouts, which `containers` complements;
`unwind` gives a thread's frames, `describe` their names and lines, and `variables` the values in them.
"""
