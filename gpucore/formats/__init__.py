"""Declarative schemas of what GPUs and their driver read and write. They take bytes from anywhere."""
