"""A full MI300X against a small host core: `python -m benchmarks.waves`. Needs the lab.

Each run is a whole process, on cores that the real ROCr wrote.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

from fixtures.lab.options import Options
from fixtures.lab.run import Live, make_core
from fixtures.lab.waves import kernel_instructions
from fixtures.oracle.save_area import Shape, Target, Wave, Workgroup, save_area

RUNS = 7
XCCS, CUS_PER_XCC, WAVES_PER_CU, WAVES_PER_GROUP = 8, 38, 32, 4
SHAPE = Shape(vgprs=56, lds_bytes=4096)  # nearly fills the real device's save area


def full_xcc(xcc: int, slot: int, places: list[int], rng: Random) -> list[Workgroup]:
    """Its waves stand at random among `places`, and its last one has faulted."""
    groups = [
        Workgroup(
            slot,
            (XCCS * number + xcc, 0, 0),
            [Wave(rng.choice(places)) for _ in range(WAVES_PER_GROUP)],
            SHAPE,
        )
        for number in range(CUS_PER_XCC * WAVES_PER_CU // WAVES_PER_GROUP)
    ]
    groups[-1].waves[-1] = Wave(places[len(places) // 2], stopped=True, exception="memory_violation")
    return groups


def fill_save_areas(live: Live) -> None:
    """Puts 9,728 waves on the faulting queue, over every instruction of its kernel."""
    (cause,), rng = live.truth["causes"], Random(1)
    queue = next(queue for queue in live.truth["queues"] if queue["ring_base"] == cause["ring_base"])
    packet = next(packet for packet in queue["packets"] if packet["index"] == cause["index"])
    places = [pc for pc, _, _ in kernel_instructions(live.truth, packet, live.dir)]
    area = queue["save_area"]
    for xcc in range(XCCS):
        groups = full_xcc(xcc, cause["index"] % queue["slots"], places, rng)
        for offset, data in save_area(Target("gfx942"), groups, area["control_stack_size"], rng):
            live.write(area["address"] + xcc * area["size"] + offset, data)


def full_mi300x(folder: Path) -> tuple[Path, Path]:
    core = make_core(Options.of("vm-fault"), folder, before_dump=fill_save_areas)
    assert core.gpu_core
    return core.core, core.gpu_core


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
            full = pool.submit(full_mi300x, folder / "full").result()
        small = make_core(Options.of("vm-fault", small=True), folder / "small").core
        commands: dict[str, tuple[str | Path, ...]] = {
            "analyze, small host core": ("analyze", small),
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
