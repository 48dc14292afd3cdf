"""The one rich console set-up. Pass text from a core through `inert` first, or use `write_text`."""

from typing import TextIO

from rich.console import Console

from gpucore.render.outline import PIPE_COLUMNS


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise  # rich would exit; the command line reports it like any other failed write


def console(stream: TextIO) -> Console:
    # Markup would delete "[abi:cxx11]" from a name, and raise on "[/opt/rocm/lib]".
    width = None if stream.isatty() else PIPE_COLUMNS
    return _Console(file=stream, width=width, markup=False, highlight=False, emoji=False)
