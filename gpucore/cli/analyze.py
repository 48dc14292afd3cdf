"""gpucore analyze"""

from pathlib import Path

import click

from gpucore.cli import options

FINDINGS_EXIT_STATUS = 3


@click.command()
@options.dumps
@options.symbol_sources
@options.report_output("text", "json", "markdown", "html")
@click.option("--fail-on-finding", is_flag=True, help="Exit with status 3 if there is a finding.")
def analyze(
    dumps: tuple[Path, ...],
    rocr: Path | None,
    sysroot: Path | None,
    debug_dirs: tuple[Path, ...],
    form: str | None,
    output: Path | None,
    fail_on_finding: bool,
) -> None:
    """Say why a process hung or died.

    DUMP... is one process: its core, its GPU core, or both; compressed or not. "-" is standard input.
    """
    import gpucore
    from gpucore.cli.output import Output
    from gpucore.cli.stderr import progress_display, warn
    from gpucore.render.json import to_json

    destination = Output(output, form, inputs=(*dumps, rocr))
    with progress_display() as progress:
        report = gpucore.analyze(*dumps, rocr=rocr, sysroot=sysroot, debug_dirs=debug_dirs, progress=progress)
    warn(report.warnings)
    destination.write(to_json(report))
    if fail_on_finding and report.findings:
        raise click.exceptions.Exit(FINDINGS_EXIT_STATUS)
