"""gpucore compare"""

from pathlib import Path

import click

from gpucore.cli import options


@click.command()
@click.argument("cores", metavar="CORE CORE...", nargs=-1, required=True, type=options.PATH)
@options.symbol_sources
@options.report_output("text", "json")
def compare(
    cores: tuple[Path, ...],
    rocr: Path | None,
    sysroot: Path | None,
    debug_dirs: tuple[Path, ...],
    form: str | None,
    output: Path | None,
) -> None:
    """Tell slow from stuck, or find the odd rank of a job.

    Given cores of one process, taken some time apart, it says which queues moved. Given cores of
    different processes, it says which one differs from the others, and where it stands.
    """
    import gpucore
    from gpucore.cli.output import Output
    from gpucore.cli.stderr import progress_display, warn
    from gpucore.diagnosis.compare import compare as compare_reports
    from gpucore.render.compare import sections
    from gpucore.render.inert import inert
    from gpucore.render.json import to_json
    from gpucore.render.text import write_text

    destination = Output(output, form, inputs=(*cores, rocr))
    if len(cores) < 2:
        raise click.UsageError("give at least two cores; for one, run `gpucore analyze`")
    snapshots = []
    for core in cores:
        with progress_display() as progress:
            report = gpucore.analyze(
                core, rocr=rocr, sysroot=sysroot, debug_dirs=debug_dirs, progress=progress
            )
        warn(report.warnings)
        snapshots.append((inert(str(core)), report))
    comparison = compare_reports(snapshots)
    warn(comparison.warnings)
    with destination.open() as stream:
        if destination.form == "json":
            stream.write(to_json(comparison))
        else:
            write_text(sections(comparison), stream)
