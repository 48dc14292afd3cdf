"""gpucore show"""

from pathlib import Path

import click

from gpucore.cli import options
from gpucore.cli.scan import database


@click.command()
@click.argument("name")
@database
@options.report_output("text", "json", "markdown", "html")
@click.option("--all", "everything", is_flag=True, help="Leave nothing out, as in JSON.")
def show(name: str, db: Path | None, form: str | None, output: Path | None, everything: bool) -> None:
    """Show a report that a scan stored; the core may be gone.

    NAME is a core's path, a report's id, or a signature, which stands for its bucket's latest core.
    """
    from gpucore.cli.output import Output
    from gpucore.cli.stderr import warn
    from gpucore.errors import GpucoreError
    from gpucore.fleet import store
    from gpucore.render.report import write_report
    from gpucore.render.view.detail import Detail

    db = db or store.default_path()
    destination = Output(output, form, inputs=(db, Path(name)))
    with store.open_for_reading(db) as results:
        row = results.find(name)
        if row is None:
            raise GpucoreError(f"{db} has no core, report or signature {name}; `gpucore scan` lists them")
        if row.report is None:
            raise GpucoreError(f"that core has no report, as its analysis failed: {row.reason}")
        report = results.report(row.report)
    warn(report.warnings)
    with destination.open() as stream:
        write_report(report, destination.form, Detail(everything=everything), stream)
