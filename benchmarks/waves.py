"""A full MI300X against a small host core: `python -m benchmarks.waves`. Each run is a whole process."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

from fixtures import cores
from fixtures.oracle.cores import SLOT
from fixtures.oracle.gemm_process import gemm_process, pcs
from fixtures.oracle.save_area import Shape, Wave, Workgroup

RUNS = 7
XCCS, CUS_PER_XCC, WAVES_PER_CU, WAVES_PER_GROUP = 8, 38, 32, 4
AREA_BYTES = 0x1621000  # of one XCC, as on the real device


def full_mi300x(folder: Path) -> tuple[Path, Path]:
    """9,728 waves spread over every instruction of a kernel. One has faulted."""
    process, rng, places = gemm_process("gfx942", folder), Random(1), pcs("gfx942")
    process.xccs, process.area_size, process.noise = XCCS, AREA_BYTES, rng
    shape = Shape(vgprs=64, lds_bytes=4096)
    for xcc in range(XCCS):
        process.workgroups[xcc] = [
            Workgroup(
                SLOT,
                (XCCS * number + xcc, 0, 0),
                [Wave(rng.choice(places)) for _ in range(WAVES_PER_GROUP)],
                shape,
            )
            for number in range(CUS_PER_XCC * WAVES_PER_CU // WAVES_PER_GROUP)
        ]
    process.workgroups[XCCS - 1][-1].waves[-1] = Wave(
        pcs("gfx942", "global_store")[0], True, "memory_violation"
    )
    return process.write(folder)


def measure(*arguments: str | Path) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and peak MB."""
    started = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "gpucore", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"gpucore {arguments[0]} failed")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a child: a process's peak memory starts from that of its parent.
        with ProcessPoolExecutor(1) as pool:
            full = pool.submit(full_mi300x, folder).result()
        (folder / "small").mkdir()
        commands: dict[str, tuple[str | Path, ...]] = {
            "analyze, small host core": ("analyze", cores.unpack("vm-fault", folder / "small").core),
            "analyze, full MI300X": ("analyze", *full),
            "waves": ("waves", *full),
            "waves --format json": ("waves", *full, "--format", "json"),
        }
        rounds = [[measure(*command) for command in commands.values()] for _ in range(RUNS)]
    medians = [[*map(statistics.median, zip(*runs, strict=True))] for runs in zip(*rounds, strict=True)]
    print(f"{f'median of {RUNS}':<28}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'CPU ratio':>11}")
    for label, (wall, cpu, peak) in zip(commands, medians, strict=True):
        print(f"{label:<28}{wall:8.2f}{cpu:8.2f}{peak:9.0f}{cpu / medians[0][1]:11.2f}")


if __name__ == "__main__":
    main()
