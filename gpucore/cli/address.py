"""gpucore address"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpucore.cli import options

if TYPE_CHECKING:
    from gpucore.model.address import Space

MAX_BYTES = 1 << 20
_SEGMENT_SPACES = ("local", "private_lane", "private_wave")  # their addresses have 32 bits


def _number(_: click.Context, __: click.Parameter, value: str) -> int:
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,19}", value) and int(value, 0) < 1 << 64:
        return int(value, 0)
    raise click.BadParameter(f"{value!r} is not a 64-bit number; write hex with its 0x, after the dumps")


@click.command()
@options.dumps
@click.argument("number", metavar="ADDRESS", callback=_number)
@click.option(
    "--space",
    type=click.Choice(["generic", "global", *_SEGMENT_SPACES]),
    default="generic",
    help="The space that ADDRESS is in. Default: generic, as for any plain pointer.",
)
@click.option("--wave", metavar="N", type=int, help="The wave whose address it is; see gpucore waves.")
@click.option("--lane", metavar="N", type=int, help="The lane of that wave.")
@click.option(
    "--bytes",
    "count",
    metavar="N",
    type=click.IntRange(0, MAX_BYTES),
    default=64,
    help="How many to show. Default: 64.",
)
@options.symbol_sources
@options.report_output("text", "json")
def address(
    dumps: tuple[Path, ...],
    number: int,
    space: "Space",
    wave: int | None,
    lane: int | None,
    count: int,
    rocr: Path | None,
    sysroot: Path | None,
    debug_dirs: tuple[Path, ...],
    form: str | None,
    output: Path | None,
) -> None:
    """Say what is at an address, and convert it between address spaces.

    DUMP... is one process: its core, its GPU core, or both.
    """
    from gpucore.cli.output import Output
    from gpucore.cli.stderr import progress_display, warn
    from gpucore.lookup import look_up
    from gpucore.render.address import address_sections
    from gpucore.render.json import to_json
    from gpucore.render.text import write_text
    from gpucore.waves.address import Question

    if space in _SEGMENT_SPACES and number >> 32:
        raise click.UsageError(f"A {space} address has 32 bits; a plain pointer needs no --space.")
    if lane is not None and wave is None:
        raise click.UsageError("--lane needs --wave.")
    destination = Output(output, form, inputs=(*dumps, rocr))
    with progress_display() as progress:
        report = look_up(
            Question(number, space, wave, lane, count), dumps, rocr, sysroot, debug_dirs, progress
        )
    warn(report.warnings)
    with destination.open() as stream:
        if destination.form == "json":
            stream.write(to_json(report))
        else:
            write_text(address_sections(report), stream)
