"""Tiny ELF cores, built without any of gpucore's own code."""

import struct
from dataclasses import dataclass

RENDER_NODE = "/dev/dri/renderD128"
_REGISTERS = (
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss "
    "fs_base gs_base ds es fs gs"
)


@dataclass
class Load:
    """A mapping. Its first `len(data)` bytes are dumped, and with a path it is listed in NT_FILE."""

    address: int
    data: bytes = b""
    size: int | None = None
    path: str | None = None
    flags: int = 6
    page_offset: int = 0

    @property
    def end(self):
        return self.address + (self.size or len(self.data))


def note(owner, kind, data):
    name = owner.encode() + b"\0"
    return struct.pack("<III", len(name), len(data), kind) + _pad(name, 4) + _pad(data, 4)


def thread_note(tid, signal=0, **registers):
    status = bytearray(336)
    struct.pack_into("<H", status, 12, signal)
    struct.pack_into("<I", status, 32, tid)
    struct.pack_into("<27Q", status, 112, *(registers.get(name, 0) for name in _REGISTERS.split()))
    return note("CORE", 1, bytes(status))


def process_note(pid, command="app"):
    return note("CORE", 3, struct.pack("<24xI12x16s80s", pid, command.encode(), command.encode()))


def siginfo_note(signal, code, detail):
    return note("CORE", 0x53494749, struct.pack("<iii4xQ104x", signal, 0, code, detail))


def state_note(r_debug=0):
    """A GPU state note with no devices and no queues."""
    return note("AMDGPU", 33, struct.pack("<QIIQ4IQII", 1, 1, 18, 16, 0, 120, 0, 64, r_debug, 1, 0))


def host_core(loads=(), *, pid=1234, notes=None, more_notes=(), list_files=True, machine=62):
    """As the kernel lays it out. Unless `notes` are given, it has one thread, which was not signalled."""
    notes = [thread_note(pid), process_note(pid)] if notes is None else list(notes)
    if list_files and (files := [load for load in loads if load.path]):
        ranges = b"".join(struct.pack("<3Q", load.address, load.end, load.page_offset) for load in files)
        names = b"".join(load.path.encode() + b"\0" for load in files)
        notes.append(note("CORE", 0x46494C45, struct.pack("<QQ", len(files), 4096) + ranges + names))
    return _core(machine, b"".join([*notes, *more_notes]), loads, alignment=4096)


def gpu_core(loads=(), *, state=None, piped=False):
    """As ROCr lays it out. Written to a pipe, it lacks the padding after the note."""
    loads = [Load(load.address, load.data, flags=3) for load in loads]
    return _core(224, state or state_note(), loads, alignment=16, pad=not piped)


def write(folder, name, data):
    path = folder / name
    path.write_bytes(data)
    return path


def _pad(data, alignment):
    return data + bytes(-len(data) % alignment)


def _core(machine, notes, loads, alignment, pad=True):
    count = len(loads) + 1
    notes_at = 64 + 56 * count
    padding = -(notes_at + len(notes)) % alignment
    offset = notes_at + len(notes) + padding
    table = [struct.pack("<II6Q", 4, 0, notes_at, 0, 0, len(notes), 0, 4)]
    for load in loads:
        sizes = len(load.data), load.end - load.address
        table.append(struct.pack("<II6Q", 1, load.flags, offset, load.address, 0, *sizes, alignment))
        offset += len(load.data)
    extended = count >= 0xFFFF
    header = struct.pack(
        "<7s9xHHIQQQI6H",
        *(b"\x7fELF\2\1\1", 4, machine, 1, 0, 64, offset * extended, 0),
        *(64, 56, min(count, 0xFFFF), 64 * extended, extended, 0),
    )
    section = struct.pack("<44xI16x", count) * extended
    return b"".join([header, *table, notes, bytes(padding * pad), *(load.data for load in loads), section])
