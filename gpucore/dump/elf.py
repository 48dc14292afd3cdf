"""The headers of an ELF core. pyelftools is slow on these, and gives up on a file that is cut short."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from gpucore.errors import GpucoreError

ELF_MAGIC = b"\x7fELF"
ELF64_LITTLE_ENDIAN = ELF_MAGIC + b"\x02\x01"
ET_CORE = 4
EM_X86_64, EM_AMDGPU = 62, 224
PT_LOAD, PT_NOTE = 1, 4
PF_X, PF_W, PF_R = 1, 2, 4
PN_XNUM = 0xFFFF  # as e_phnum: the count is in the first section header

FILE_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
NOTE_HEADER = struct.Struct("<III")

MAX_SEGMENTS = 1_000_000
MAX_NOTE_BYTES = 256 << 20  # about 20,000 threads with the largest register sets
MAX_NOTES = 500_000


class FileHeader(NamedTuple):
    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    phoff: int
    shoff: int
    flags: int
    ehsize: int
    phentsize: int
    phnum: int
    shentsize: int
    shnum: int
    shstrndx: int

    @property
    def is_extended(self) -> bool:
        return self.phnum == PN_XNUM and self.machine != EM_AMDGPU  # ROCr has no such escape

    @property
    def table_end(self) -> int:
        """An offset by which the program headers have ended."""
        return self.phoff + (MAX_SEGMENTS + 1 if self.is_extended else self.phnum) * PROGRAM_HEADER.size


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    align: int


class Note(NamedTuple):
    owner: str
    type: int
    data: bytes


class CoreFile(Struct, frozen=True, kw_only=True):
    name: str  # as the user gave it
    descriptor: int
    size: int
    is_gpu_core: bool
    loads: list[Segment]
    notes: list[Note]
    warnings: list[str]

    def note(self, key: tuple[str, int]) -> bytes | None:
        return next((note.data for note in self.notes if (note.owner, note.type) == key), None)


def read_core(descriptor: int, name: str) -> CoreFile:
    """Parse a file that starts like a core."""
    size = os.fstat(descriptor).st_size
    header = file_header(os.pread(descriptor, FILE_HEADER.size, 0))
    segments = read_segments(descriptor, name)
    is_gpu_core = header.machine == EM_AMDGPU
    if is_gpu_core:
        segments = _without_missing_padding(segments, size)
    return CoreFile(
        name=name,
        descriptor=descriptor,
        size=size,
        is_gpu_core=is_gpu_core,
        loads=[each for each in segments if each.type == PT_LOAD and each.memory_size],
        notes=_read_notes(descriptor, segments, size),
        warnings=list(_damage(name, segments, size, is_gpu_core)),
    )


def file_header(head: bytes) -> FileHeader:
    return FileHeader._make(FILE_HEADER.unpack_from(head))


def read_segments(descriptor: int, name: str) -> list[Segment]:
    header = file_header(os.pread(descriptor, FILE_HEADER.size, 0))
    if header.phentsize != PROGRAM_HEADER.size:
        raise GpucoreError(f"{name} has a damaged ELF header; copy the core again")
    count = _extended_count(descriptor, header) if header.is_extended else header.phnum
    if count > MAX_SEGMENTS:
        raise GpucoreError(
            f"{name} has more than {MAX_SEGMENTS:,} segments, which is the limit; is it damaged?"
        )
    table = _read(descriptor, header.phoff, count * PROGRAM_HEADER.size)
    if not table or len(table) < count * PROGRAM_HEADER.size:
        raise GpucoreError(
            f"{name} ends inside its headers and holds no memory; check `ulimit -c` and disk space"
        )
    return list(map(Segment._make, PROGRAM_HEADER.iter_unpack(table)))


def declared_size(segments: list[Segment]) -> int:
    return max((each.offset + each.file_size for each in segments if each.file_size), default=0)


def _read(descriptor: int, offset: int, size: int) -> bytes:
    """What the file holds of a range that its headers name."""
    size = min(size, os.fstat(descriptor).st_size - offset)
    return os.pread(descriptor, size, offset) if size > 0 else b""


def _extended_count(descriptor: int, header: FileHeader) -> int:
    """Count up to the first thing that follows the table.

    The section header that states the count is last in the file: lost in a cut, and yet to come in a stream.
    """
    table = _read(descriptor, header.phoff, header.table_end - header.phoff)
    end = header.shoff if header.shoff > header.phoff else 1 << 64
    count = 0
    for kind, _, offset, *_ in PROGRAM_HEADER.iter_unpack(
        table[: len(table) - len(table) % header.phentsize]
    ):
        if header.phoff + (count + 1) * header.phentsize > end or not kind:
            return count
        count += 1
        if offset > header.phoff:
            end = min(end, offset)
    return count if header.phoff + (count + 1) * header.phentsize > end else count + 1


def _without_missing_padding(segments: list[Segment], size: int) -> list[Segment]:
    """ROCr cannot seek in a pipe, so a piped GPU core lacks the padding that should follow its note."""
    first_load = min((each.offset for each in segments if each.type == PT_LOAD), default=0)
    padding = first_load - declared_size([each for each in segments if each.type == PT_NOTE])
    if not 0 < padding < 16 or declared_size(segments) - size != padding:
        return segments
    return [
        each._replace(offset=each.offset - padding) if each.type == PT_LOAD else each for each in segments
    ]


def _damage(name: str, segments: list[Segment], size: int, is_gpu_core: bool) -> Iterator[str]:
    expected = declared_size(segments)
    if size < expected:
        notes_cut = size < declared_size([each for each in segments if each.type == PT_NOTE])
        yield (
            f"{name} is cut short: it holds {size:,} of {expected:,} bytes"
            f"{', and not all of its notes' if notes_cut else ''}. "
            "Check `ulimit -c`, disk space and the copy."
        )
    elif is_gpu_core and (blank := sum(not any(each) for each in segments)):
        yield f"{name} is cut short: {blank} of its segments were never written. Check `ulimit -c`."


def _read_notes(descriptor: int, segments: list[Segment], size: int) -> list[Note]:
    notes: list[Note] = []
    budget = MAX_NOTE_BYTES
    for segment in segments:
        if segment.type == PT_NOTE and segment.offset < size:
            data = _read(descriptor, segment.offset, min(segment.file_size, budget))
            budget -= len(data)
            notes += _split_notes(data, MAX_NOTES - len(notes))
    return notes


def _split_notes(data: bytes, limit: int) -> Iterator[Note]:
    """The notes before the first that is cut or blank."""
    position = 0
    for _ in range(limit):
        if position + NOTE_HEADER.size > len(data):
            return
        owner_size, data_size, kind = NOTE_HEADER.unpack_from(data, position)
        owner_at = position + NOTE_HEADER.size
        data_at = owner_at + padded(owner_size)
        if not owner_size or data_at + data_size > len(data):
            return
        owner = data[owner_at : owner_at + owner_size].rstrip(b"\0").decode(errors="replace")
        yield Note(owner, kind, data[data_at : data_at + data_size])
        position = data_at + padded(data_size)


def padded(size: int) -> int:
    return (size + 3) & ~3
