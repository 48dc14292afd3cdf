"""From the files that a user names to one process image."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpucore.dump import notes
from gpucore.dump.elf import CoreFile, read_core
from gpucore.dump.environment import read_environment
from gpucore.dump.image import ProcessImage
from gpucore.dump.regions import read_regions
from gpucore.dump.segments import CoreMemory

Progress = Callable[[str, int, int | None], None]  # what is being done, bytes done, bytes in all


@contextmanager
def open_dumps(paths: Sequence[Path], progress: Progress | None = None) -> Iterator[ProcessImage]:
    """Open the dumps of one process: a host core, a GPU core, both, or a merged core."""
    with ExitStack() as stack:
        cores = [read_core(stack.enter_context(path.open("rb")).fileno(), str(path)) for path in paths]
        yield _image(sorted(cores, key=lambda core: core.is_gpu_core))


def _image(cores: Sequence[CoreFile]) -> ProcessImage:
    """`cores` has the host core first."""
    all_notes = [note for core in cores for note in core.notes]
    regions = read_regions(cores)
    memory = CoreMemory(cores, regions)
    pid, command = notes.read_identity(all_notes)
    auxv = notes.read_auxv(all_notes)
    return ProcessImage(
        memory=memory,
        regions=regions,
        pid=pid,
        command=command,
        threads=notes.read_threads(all_notes),
        fatal_signal=notes.read_fatal_signal(all_notes),
        auxv=auxv,
        environment=read_environment(memory, auxv),
        notes=notes.other_notes(all_notes),
        host_core=None if cores[0].is_gpu_core else Path(f"/proc/{os.getpid()}/fd/{cores[0].descriptor}"),
        warnings=tuple(warning for core in cores for warning in core.warnings),
    )
