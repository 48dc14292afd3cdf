"""Scans as users run them, and the processes that a test has started."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from tests.support.schema import validated

PATIENCE_SECONDS = 120


def command(folder, *options):
    return [sys.executable, "-m", "gpucore", "scan", folder, "--db", folder.with_suffix(".db"), *options]


@contextmanager
def running(arguments, **options):
    with subprocess.Popen(arguments, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def scanning(folder, *options):
    arguments = command(folder, "--format", "json", *options)
    return running(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def result_of(process):
    output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == 0, errors
    return validated(output, "scan")


def scan(folder, *options):
    with scanning(folder, *options) as process:
        return result_of(process)


def fill(folder, core, count):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        os.link(core, folder / f"{core.parent.name}.{number:03}")
    return folder


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return value


def busy_worker(parent, folder):
    """The pid of a child of `parent`, once one has a file in `folder` open."""

    def find():
        with suppress(OSError):
            for children in Path(f"/proc/{parent.pid}/task").glob("*/children"):
                for pid in children.read_text().split():
                    # Between fork and exec, a child has its parent's files.
                    if b"fleet.worker" in Path(f"/proc/{pid}/cmdline").read_bytes() and _reads(pid, folder):
                        return int(pid)
        return None

    return until(find)


def stopped_worker(parent, folder):
    """Like `busy_worker`, but it is held in the middle of a core, so a blow cannot come too late."""
    while True:
        pid = busy_worker(parent, folder)
        os.kill(pid, signal.SIGSTOP)
        until(partial(_is_in_state, pid, "T"))
        if _reads(pid, folder):
            return pid
        os.kill(pid, signal.SIGCONT)


def has_ended(pid):
    try:
        return _is_in_state(pid, "Z")
    except OSError:
        return True


def _reads(pid, folder):
    return any(link.readlink().is_relative_to(folder) for link in Path(f"/proc/{pid}/fd").iterdir())


def _is_in_state(pid, letter):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == letter
