"""The four figures of a scan: `python -m benchmarks.scan [--peer SCRIPT]`. Needs the lab and gdb.

Times are wall clock, of whole processes, with warm caches. The folders hold hard links to a few fresh cores.
"""

import argparse
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from fixtures.lab import build
from fixtures.lab.core import Core
from fixtures.lab.options import Options
from fixtures.lab.run import make_core

SCENES = ("stuck-kernel", "deadlock", "sdma-orphan", "barrier-and", "idle")
FEW, SOME, MANY, UNCHANGED = 20, 200, 2_000, 10_000
PER_FOLDER = 100
REPEATS = 3


class Run(NamedTuple):
    seconds: float
    scan_mb: float  # peak resident memory
    worker_mb: float


def fill(folder: Path, cores: list[Core], count: int) -> Path:
    for number in range(count):
        path = folder / f"node{number // PER_FOLDER}" / f"core.{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        os.link(cores[number % len(cores)].core, path)
    return folder


def scan(folder: Path, jobs: int, expected: str = "analyzed") -> Run:
    database, output = folder.with_suffix(".db"), folder.with_suffix(".json")
    if expected == "analyzed":
        database.unlink(missing_ok=True)
    command = [sys.executable, "-m", "gpucore", "scan", folder, "--db", database, "--jobs", str(jobs)]
    peaks: dict[int, float] = {}
    start = time.perf_counter()
    with subprocess.Popen([*command, "-o", output]) as process:
        while process.poll() is None:
            note_peaks(process.pid, peaks)
            # Watching takes CPU from the workers, so look less often as the run goes on.
            time.sleep((time.perf_counter() - start) / 100)
    seconds = time.perf_counter() - start
    statuses = {core["status"] for core in json.loads(output.read_text())["cores"]}
    if process.returncode or statuses != {expected}:
        raise SystemExit(f"the scan of {folder} gave {statuses} and exit status {process.returncode}")
    return Run(seconds, peaks.pop(process.pid), max(peaks.values(), default=0))


def note_peaks(pid: int, peaks: dict[int, float]) -> None:
    with suppress(OSError, IndexError):  # it has just ended
        peaks[pid] = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                note_peaks(int(child), peaks)


def multiply(scanned: Path, folder: Path, copies: int) -> Path:
    """Copies of a scanned folder, with the database that a long scan of them would give."""
    with closing(sqlite3.connect(folder.with_suffix(".db"))) as database, database:
        with closing(sqlite3.connect(scanned.with_suffix(".db"))) as original:
            original.backup(database)
        for table, path_at in (("files", 0), ("cores", 1)):
            rows = database.execute(f"SELECT * FROM {table}").fetchall()
            database.execute(f"DELETE FROM {table}")
            for copy in range(copies):
                for row in rows:
                    source = Path(os.fsdecode(row[path_at]))
                    path = folder / str(copy) / source.relative_to(scanned)
                    if table == "files":
                        path.parent.mkdir(parents=True, exist_ok=True)
                        os.link(source, path)
                    values = (*[None] * path_at, bytes(path), *row[path_at + 1 :])
                    database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)
    return folder


def gdb_seconds(core: Core, script: Path | None) -> float:
    work = ["-x", str(script.resolve())] if script else ["-ex", "thread apply all bt"]
    start = time.perf_counter()
    command = ["gdb", "-q", "-batch", "-nx", str(core.program), str(core.core), *work]
    subprocess.run(command, cwd=core.dir, capture_output=True, check=True)
    return time.perf_counter() - start


def measure(work: Path, script: Path | None) -> None:
    cores = [make_core(Options.of(scene, runtime="6.4.3-gcc", small=True), work / scene) for scene in SCENES]
    few, some, many = (fill(work / str(count), cores, count) for count in (FEW, SOME, MANY))
    scan(few, 1)  # warms the cache

    gdb, one = statistics.median(gdb_seconds(core, script) for core in cores), scan(many, 1)
    peer = "gdb with the script" if script else "gdb's `thread apply all bt`"
    each = one.seconds / MANY
    print(f"A small core: {each * 1000:.0f} ms; {peer}: {gdb:.2f} s. {gdb / each:.1f}x (target: 20x)")

    two = scan(many, 2)
    times = f"{one.seconds:.1f} s on one worker, {two.seconds:.1f} s on two"
    print(f"{MANY:,} cores: {times}. {one.seconds / two.seconds:.2f}x (target: 1.7x)")

    unchanged = multiply(many, work / "unchanged", UNCHANGED // MANY)
    rescan = statistics.median(scan(unchanged, 1, "unchanged").seconds for _ in range(REPEATS))
    fresh = statistics.median(scan(few, 1).seconds for _ in range(REPEATS))
    print(f"Rescan of {UNCHANGED:,} cores: {rescan:.2f} s; scan of {FEW}: {fresh:.2f} s (target: no longer)")

    small = scan(some, 2)
    print(
        f"Peak memory from {SOME} to {MANY:,} cores: the scan {small.scan_mb:.0f} to {two.scan_mb:.0f} MB, "
        f"a worker {small.worker_mb:.0f} to {two.worker_mb:.0f} MB (target: flat)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, metavar="SCRIPT", help="the gdb script to compare with")
    script = parser.parse_args().peer
    with tempfile.TemporaryDirectory(prefix="gpucore-bench") as work:
        os.environ["XDG_CACHE_HOME"], os.environ["GPULAB_CACHE"] = f"{work}/cache", str(build.cache())
        measure(Path(work).resolve(), script)


if __name__ == "__main__":
    main()
