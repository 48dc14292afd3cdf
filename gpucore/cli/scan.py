"""gpucore scan"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpucore.cli import options
from gpucore.cli.analyze import FINDINGS_EXIT_STATUS

if TYPE_CHECKING:
    from gpucore.cli.output import Output
    from gpucore.fleet.store import Store
    from gpucore.model.scan import Scan

_MIB = 1 << 20
_BAR_CELLS = 24

database = click.option(
    "--db", metavar="FILE", type=options.PATH, help="The database. Default: ~/.local/share/gpucore/scan.db."
)


def _limit(flag: str, unit: str, default: int, text: str) -> Callable[[options.F], options.F]:
    kind = click.IntRange(1, 2_000_000)
    return click.option(flag, metavar=unit, type=kind, default=default, help=f"{text} Default: {default}.")


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=options.PATH)
@database
@options.report_output("text", "json", "html")
@click.option("--fail-on-new", is_flag=True, help="Exit with status 3 if there is a new bug.")
@click.option("--force", is_flag=True, help="Analyse unchanged cores again.")
@click.option(
    "--jobs",
    metavar="N",
    type=click.IntRange(1, 1024),
    help="Local workers. Default: one for each CPU, up to 8.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Analyse on the workers of this Dask scheduler.")
@_limit("--timeout", "SECONDS", 900, "Time for each core.")
@_limit("--memory-limit", "MIB", 4096, "Memory for each worker.")
@_limit("--spool-limit", "MIB", 32768, "Temporary space for each worker, to decompress in.")
@options.sysroot
@options.debug_dirs
def scan(
    folders: tuple[Path, ...],
    db: Path | None,
    form: str | None,
    output: Path | None,
    fail_on_new: bool,
    force: bool,
    jobs: int | None,
    scheduler: str | None,
    timeout: int,
    memory_limit: int,
    spool_limit: int,
    sysroot: Path | None,
    debug_dirs: tuple[Path, ...],
) -> None:
    """Sort many cores into a short list of distinct bugs.

    Finds the dumps under each DIR, analyses those that the database has no result for, and says what is
    new, what is frequent, and which GPUs look sick. With -o NAME.html, each core's page goes into
    NAME-cores/.
    """
    from gpucore.cli.output import Output
    from gpucore.cli.stderr import progress_display, warn
    from gpucore.fleet import discovery, executors, store
    from gpucore.fleet.scan import scan as scan_folders
    from gpucore.fleet.task import Settings

    if jobs and scheduler:
        raise click.UsageError("--jobs does not go with --scheduler, whose workers set the pace.")
    path = db or store.default_path()
    destination = Output(output, form, inputs=())
    _check_output(destination.path, path)
    roots = discovery.resolve_roots(folders)
    settings = Settings(
        seconds=timeout,
        memory=memory_limit * _MIB,
        spool=spool_limit * _MIB,
        sysroot=discovery.resolve_roots([sysroot])[0] if sysroot else None,
        debug_dirs=discovery.resolve_roots(debug_dirs),
    )
    runner = executors.cluster_runner(scheduler) if scheduler else executors.local_runner(jobs)
    with store.open_for_scan(
        path, lambda: warn([f"waiting for another scan to finish with {path}"])
    ) as results:
        with runner as run, progress_display() as display:
            result = scan_folders(roots, results, run, settings, force, partial(_bar, display, "cores"))
        _write(result, results, destination, db)
        # Only now: if the scan dies before its output is written, the next one still says what is new.
        results.mark_reported(bucket.signature for bucket in result.buckets if bucket.new)
    if fail_on_new and result.new_bugs:
        raise click.exceptions.Exit(FINDINGS_EXIT_STATUS)


def _check_output(path: Path | None, db: Path) -> None:
    from gpucore.dump.sniff import sniff
    from gpucore.errors import GpucoreError

    if path and (path.resolve() == db.resolve() or sniff(path)):
        raise GpucoreError(f"will not overwrite {path}: it is a dump or the database; give -o another name")


def _bar(display: Callable[[str, int, int | None], None], noun: str, done: int, total: int) -> None:
    cells = "#" * (_BAR_CELLS * done // max(total, 1))
    display(f"[{cells:.<{_BAR_CELLS}}] {done:,} of {total:,} {noun}", done, total)


def _write(result: "Scan", results: "Store", destination: "Output", db: Path | None) -> None:
    if destination.form == "html":
        destination.write(_dashboard(result, results, destination.path))
    elif destination.form == "json":
        from gpucore.render.json import to_json

        destination.write(to_json(result))
    else:
        from gpucore.render.scan import sections
        from gpucore.render.text import write_text

        with destination.open() as stream:
            write_text(sections(result, db), stream)


def _dashboard(result: "Scan", results: "Store", path: Path | None) -> str:
    from gpucore.cli.stderr import progress_display
    from gpucore.fleet.pages import write_pages
    from gpucore.render.dashboard import to_dashboard

    if path is None or (path.exists() and not path.is_file()):
        return to_dashboard(result, None)
    folder = path.with_name(f"{path.stem}-cores")
    with progress_display() as display:
        write_pages(result, results, folder, partial(_bar, display, "pages"))
    return to_dashboard(result, os.fsencode(folder.name))
