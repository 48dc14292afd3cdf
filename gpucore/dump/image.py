"""One process at one moment, wherever its bytes come from."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from gpucore.dump.memory import Memory


class Region(Struct, frozen=True):
    """One mapping of the process, whether or not its bytes were dumped."""

    start: int
    end: int
    writable: bool | None  # None where the dump lists the mapping without its rights
    executable: bool | None
    path: str | None = None  # as recorded, " (deleted)" included; None for anonymous memory
    offset: int = 0  # in that file, in bytes


class ThreadState(Struct, frozen=True):
    tid: int
    registers: Mapping[str, int]  # named as in the kernel's user_regs_struct: rip, orig_rax, fs_base...


class FatalSignal(Struct, frozen=True):
    """The POSIX signal that the dump was written for."""

    number: int
    tid: int
    code: int | None = None  # si_code
    address: int | None = None  # of a fault
    sender: int | None = None  # the pid behind kill() or tgkill()


class ProcessImage(Struct, frozen=True, kw_only=True):
    memory: Memory
    regions: tuple[Region, ...]  # sorted by address
    pid: int | None  # a GPU core alone records none
    command: str | None
    threads: tuple[ThreadState, ...]
    fatal_signal: FatalSignal | None
    auxv: Mapping[int, int]
    environment: Mapping[str, str]  # all of it: private
    notes: Mapping[tuple[str, int], bytes]  # other notes by owner and type, such as ("AMDGPU", 33)
    host_core: Path | None  # an uncompressed file for as long as the image is open, for outside tools
    warnings: tuple[str, ...] = ()  # damage and oddities of the input, one line each
