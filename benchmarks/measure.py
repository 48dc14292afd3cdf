"""The wall-clock time and peak memory of whole processes."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from fixtures.lab.core import Core

GPUCORE = Path(sys.executable).with_name("gpucore")
RUNS = 7

Command = Sequence[str | Path]


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def measure(
    command: Command,
    *,
    cwd: Path | None = None,
    cache: Path | None = None,
    before: Callable[[], None] | None = None,
    runs: int = RUNS,
) -> Cost:
    """Medians, after one run that warms the caches."""
    environment = os.environ | ({"XDG_CACHE_HOME": str(cache)} if cache else {})
    costs = []
    for _ in range(1 + runs):
        if before:
            before()
        start = time.perf_counter()
        # A child's own ru_maxrss starts from its parent's size, so a small parent reports it.
        done = subprocess.run(
            ["/usr/bin/time", "--format=%M", *command],
            cwd=cwd,
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            check=True,
        )
        costs.append(Cost(time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024))
    return Cost(*map(statistics.median, zip(*costs[1:], strict=True)))


def gdb(core: Core, script: Path | None) -> Command:
    work = ["-x", script] if script else ["-ex", "thread apply all bt"]
    return ["gdb", "-q", "-batch", "-nx", core.program, core.core, *work]
