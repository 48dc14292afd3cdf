"""Arguments and options that mean the same in every command."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

F = TypeVar("F", bound=Callable[..., object])

# Unchecked here: click would call a missing file wrong usage, and that is exit status 1, not 2.
PATH = click.Path(readable=False, path_type=Path)

dumps = click.argument("dumps", metavar="DUMP...", nargs=-1, required=True, type=PATH)

rocr = click.option(
    "--rocr",
    metavar="LIB",
    type=PATH,
    help="The libhsa-runtime64.so that the process ran, or its debug file. Optional: adds detail.",
)
sysroot = click.option(
    "--sysroot", metavar="DIR", type=PATH, help="Look up the paths recorded in the core under DIR only."
)
debug_dirs = click.option(
    "--debug-dir",
    "debug_dirs",
    metavar="DIR",
    type=PATH,
    multiple=True,
    help="Also search DIR for libraries and debug files. May be repeated.",
)


def symbol_sources(command: F) -> F:
    """Adds the parameters `rocr`, `sysroot` and `debug_dirs`."""
    return rocr(sysroot(debug_dirs(command)))


def report_output(*forms: str) -> Callable[[F], F]:
    """Adds the parameters `form` and `output`, from which a command makes its `Output`."""
    form = click.option(
        "--format",
        "form",
        type=click.Choice(forms),
        help="Default: what the name given to -o ends in, or else text.",
    )
    output = click.option(
        "-o", "--output", metavar="FILE", type=PATH, help="Write to FILE instead of standard output."
    )
    return lambda command: form(output(command))
