"""The one error that reaches users."""


class GpucoreError(Exception):
    """The input cannot be analysed. The message is one line: what failed, why, and what to try."""
