"""gpucore extract"""

from pathlib import Path

import click

from gpucore.cli import options


def extract_output(command: options.F) -> options.F:
    """Adds the parameters `output`, `no_stacks`, `no_compress` and `force`."""
    for option in (
        click.option("--force", is_flag=True, help="Replace FILE if it exists."),
        click.option("--no-compress", is_flag=True, help="Write a plain ELF core, which gdb opens too."),
        click.option("--no-stacks", is_flag=True, help="Leave out the stacks' contents. Backtraces stay."),
        click.option(
            "-o", "--output", metavar="FILE", type=options.PATH, required=True, help="Write to FILE."
        ),
    ):
        command = option(command)
    return command


@click.command()
@options.dumps
@extract_output
@options.symbol_sources
def extract(
    dumps: tuple[Path, ...],
    rocr: Path | None,
    sysroot: Path | None,
    debug_dirs: tuple[Path, ...],
    output: Path,
    no_stacks: bool,
    no_compress: bool,
    force: bool,
) -> None:
    """Shrink a core to a file that you can attach.

    The file gives the same report, and needs no library where it is opened. It holds the runtime's state
    and the stacks, and none of the application's buffers.
    """
    from gpucore.analysis import search_for, take_survey
    from gpucore.cli.extract_file import ExtractFile
    from gpucore.cli.stderr import progress_display
    from gpucore.dump.open import open_dumps
    from gpucore.extract.extraction import make_extract

    file = ExtractFile(output, inputs=(*dumps, rocr), compress=not no_compress, overwrite=force)
    search = search_for(sysroot, debug_dirs)
    with progress_display() as progress, open_dumps(dumps, progress) as image:
        result = make_extract(image, take_survey(image, search, rocr), search, stacks=not no_stacks)
    file.save(result)
