"""gpucore analyze"""

from pathlib import Path

import click

from gpucore.cli import options

FINDINGS_EXIT_STATUS = 3


def _queue_numbers(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[int, ...]:
    try:
        return tuple(int(value, 0) for value in values)
    except ValueError:
        raise click.BadParameter("give a queue's id, such as 3, or a ring's address, with its 0x") from None


@click.command()
@options.dumps
@options.symbol_sources
@options.report_output("text", "json", "markdown", "html")
@click.option(
    "--queue",
    "queues",
    metavar="ID",
    multiple=True,
    callback=_queue_numbers,
    help="Show this queue in full, and no other. ID is its id or its ring's address. May be repeated.",
)
@click.option("--packets", is_flag=True, help="Show every queue and packet in full.")
@click.option("--threads", is_flag=True, help="Show every thread's whole stack and wait.")
@click.option("--raw", is_flag=True, help="Show packets in full, with their bytes.")
@click.option("--all", "everything", is_flag=True, help="Leave nothing out, as in JSON.")
@click.option("--fail-on-finding", is_flag=True, help="Exit with status 3 if there is a finding.")
def analyze(
    dumps: tuple[Path, ...],
    rocr: Path | None,
    sysroot: Path | None,
    debug_dirs: tuple[Path, ...],
    form: str | None,
    output: Path | None,
    queues: tuple[int, ...],
    packets: bool,
    threads: bool,
    raw: bool,
    everything: bool,
    fail_on_finding: bool,
) -> None:
    """Say why a process hung or died.

    DUMP... is one process: its core, its GPU core, or both; compressed or not. "-" is standard input.
    """
    from gpucore import analysis
    from gpucore.cli.output import Output
    from gpucore.cli.stderr import progress_display, warn
    from gpucore.render.report import write_report
    from gpucore.render.view.detail import Detail

    destination = Output(output, form, inputs=(*dumps, rocr))
    if queues and destination.form == "json":
        raise click.UsageError("--queue does not go with JSON, which always holds every queue.")
    with progress_display() as progress:
        report = analysis.analyze(
            *dumps, rocr=rocr, sysroot=sysroot, debug_dirs=debug_dirs, progress=progress
        )
    warn(report.warnings)
    detail = Detail(queues=queues, packets=packets, threads=threads, raw=raw, everything=everything)
    with destination.open() as stream:
        write_report(report, destination.form, detail, stream)
    if fail_on_finding and report.findings:
        raise click.exceptions.Exit(FINDINGS_EXIT_STATUS)
