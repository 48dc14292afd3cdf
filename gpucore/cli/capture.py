"""gpucore capture"""

from pathlib import Path

import click

from gpucore.cli import options
from gpucore.cli.extract import extract_output

MAX_WAIT_SECONDS = 86_400


@click.command()
@click.argument("pid", type=click.IntRange(min=1))
@extract_output
@options.symbol_sources
@click.option(
    "--again",
    metavar="SECONDS",
    type=click.IntRange(1, MAX_WAIT_SECONDS),
    help="Take a second snapshot this much later, and say whether anything moved.",
)
def capture(
    pid: int,
    rocr: Path | None,
    sysroot: Path | None,
    debug_dirs: tuple[Path, ...],
    output: Path,
    no_stacks: bool,
    no_compress: bool,
    force: bool,
    again: int | None,
) -> None:
    """Take a small dump of a process that hangs, and leave it running.

    The file is like that of `gpucore extract`, and also has the queue indices and signal values that
    ordinary cores lack. The process is stopped for some milliseconds, and never written to.
    """
    from gpucore.analysis import search_for
    from gpucore.cli.extract_file import ExtractFile
    from gpucore.extract.capture import capture as capture_process
    from gpucore.render.compare import sections
    from gpucore.render.outline import Section

    file = ExtractFile(output, inputs=[rocr], compress=not no_compress, overwrite=force)
    result = capture_process(pid, search_for(sysroot, debug_dirs), rocr, stacks=not no_stacks, again=again)
    stopped = f"It was stopped {len(result.stops)} times, for {1000 * sum(result.stops):.0f} ms in all."
    file.save(
        result.extract,
        Section(title=f"Process {pid} goes on.", note=stopped),
        *(sections(result.comparison) if result.comparison else ()),
    )
