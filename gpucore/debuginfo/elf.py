"""64-bit little-endian ELF, read lazily from a file, a slice of one, or an image in memory."""

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from gpucore.dump.memory import PAGE, Memory

MAGIC = b"\x7fELF"
MAX_READ = 1 << 30  # bytes in one table or section, compressed or not
MAX_EXPANSION = 2000  # real debug sections shrink 3 to 20 times
MAX_NOTE_BYTES = 64 << 20
MAX_NOTES = 4096
MAX_DYNAMIC_BYTES = 64 << 10
MAX_NAME = 16 << 10

PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_PHDR, PT_GNU_EH_FRAME = 1, 2, 4, 6, 0x6474E550
PF_X, PF_W = 1, 2
SHT_SYMTAB, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 2, 7, 8, 11
SHF_COMPRESSED = 0x800
ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD = 1, 2
STT_OBJECT, STT_FUNC, STT_GNU_IFUNC = 1, 2, 10
DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SONAME, DT_DEBUG, DT_GNU_HASH = 4, 5, 6, 10, 14, 21, 0x6FFFFEF5
NT_GNU_BUILD_ID = 3

_HEADER = struct.Struct("<4sBBxBB7xHH4xQQQI2xHHHHH")
_SEGMENT = struct.Struct("<IIQQ8xQQQ")
_SECTION = struct.Struct("<IIQQQQI4xQ8x")
_SYMBOL = struct.Struct("<IBxHQQ")
_COMPRESSION = struct.Struct("<I4xQ8x")

Source = Callable[[int, int], bytes]
"""read(offset, size): as many of those bytes as there are, which may be none."""


class ElfError(Exception):
    """The bytes are not the ELF file, or the debug information, that they claim to be."""


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    alignment: int


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    alignment: int


class Note(NamedTuple):
    owner: str
    type: int
    data: bytes


class Symbol(NamedTuple):
    name: str
    address: int
    size: int
    type: int  # STT_*


class SymbolTable:
    """The defined symbols of a table. Names are decoded only for the symbols that are asked for."""

    def __init__(self, entries: bytes = b"", names: bytes = b"") -> None:
        self._entries = entries[: len(entries) - len(entries) % _SYMBOL.size]
        self._names = names

    def __iter__(self) -> Iterator[Symbol]:
        return (self._symbol(entry) for entry in _SYMBOL.iter_unpack(self._entries) if entry[2])

    def find(self, name: str) -> Symbol | None:
        wanted = name.encode() + b"\0"
        # Linkers let a name share the tail of a longer one, so any occurrence may be the one in use.
        for start in _occurrences(self._names, wanted):
            for position in _occurrences(self._entries, start.to_bytes(4, "little")):
                if (
                    position % _SYMBOL.size == 0
                    and (entry := _SYMBOL.unpack_from(self._entries, position))[2]
                ):
                    return self._symbol(entry)
        return None

    def functions(self) -> list[tuple[int, int, int]]:
        """(address, size, name offset) of every function that has a size, sorted. See `name`."""
        return sorted(
            (address, size, name)
            for name, info, section, address, size in _SYMBOL.iter_unpack(self._entries)
            if size and section and info & 0xF in (STT_FUNC, STT_GNU_IFUNC)
        )

    def name(self, offset: int) -> str:
        return string_at(self._names, offset)

    def _symbol(self, entry: tuple[int, ...]) -> Symbol:
        name, info, _, address, size = entry
        return Symbol(self.name(name), address, size, info & 0xF)


class ElfFile:
    """Anything malformed or absent raises `ElfError`, from the constructor or on first use.

    With `loaded`, the source is an image as a loader laid it out, its header at offset 0. It has segments and
    no sections. Addresses, here, are always the file's own: add the load bias to get the process's.
    """

    def __init__(self, read: Source, *, loaded: bool = False) -> None:
        self._read = read
        self._loaded = loaded
        header = read(0, _HEADER.size)
        if len(header) < _HEADER.size:
            raise ElfError("too short to be an ELF file")
        magic, bits, order, *fields = _HEADER.unpack(header)
        if magic != MAGIC or (bits, order) != (2, 1):
            raise ElfError("not a 64-bit little-endian ELF file")
        self.os_abi: int = fields[0]
        self.abi_version: int = fields[1]
        self.type: int = fields[2]
        self.machine: int = fields[3]
        self.entry: int = fields[4]
        self.flags: int = fields[7]
        self._segment_table = (fields[5], fields[8], fields[9])
        self._section_table = (fields[6], fields[10], fields[11])
        self._names_index: int = fields[12]

    @classmethod
    def from_bytes(cls, data: bytes, *, loaded: bool = False) -> "ElfFile":
        return cls(lambda offset, size: data[offset : offset + size], loaded=loaded)

    @classmethod
    def in_memory(cls, memory: Memory, address: int, *, loaded: bool = True) -> "ElfFile":
        """The image at `address`; or, without `loaded`, a whole file that was read or mapped there."""
        return cls(lambda offset, size: memory.read_some(address + offset, size), loaded=loaded)

    def read(self, offset: int, size: int) -> bytes:
        if size > MAX_READ:
            raise ElfError(f"a table of {size} bytes is over the limit of {MAX_READ >> 20} MiB")
        data = self._read(offset, size) if 0 <= offset < 1 << 62 and size > 0 else b""
        if len(data) != size:
            raise ElfError(f"bytes {offset:#x}-{offset + size:#x} are missing")
        return data

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        return tuple(Segment(*entry) for entry in self._table(_SEGMENT, *self._segment_table))

    @cached_property
    def loads(self) -> tuple[Segment, ...]:
        return tuple(segment for segment in self.segments if segment.type == PT_LOAD)

    @cached_property
    def base(self) -> int:
        """The address that the file's first byte has."""
        if not self.loads:
            raise ElfError("no loadable segment")
        return self.loads[0].address - self.loads[0].offset

    def segment(self, kind: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.type == kind), None)

    def read_address(self, address: int, size: int) -> bytes:
        """What a loader would put at `address`, before relocation. Bytes of .bss are missing, not zero."""
        for load in self.loads:
            if load.address <= address and address + size <= load.address + load.file_size:
                return self.read(
                    address - self.base if self._loaded else address - load.address + load.offset, size
                )
        raise ElfError(f"no segment holds address {address:#x}")

    @cached_property
    def sections(self) -> tuple[Section, ...]:
        entries = [] if self._loaded else self._table(_SECTION, *self._section_table)
        if self._names_index >= len(entries):
            return ()
        names = self.read(*entries[self._names_index][4:6])
        return tuple(Section(string_at(names, entry[0], 256), *entry[1:]) for entry in entries)

    def section(self, name: str) -> Section | None:
        """The section of this name, if the file holds its contents."""
        return next((s for s in self.sections if s.name == name and s.type != SHT_NOBITS), None)

    def section_data(self, name: str) -> bytes | None:
        section = self.section(name)
        return None if section is None else self.contents(section)

    def view(self, name: str) -> memoryview:
        """A section's contents, empty if it is absent."""
        return memoryview(self.section_data(name) or b"")

    def contents(self, section: Section) -> bytes:
        data = self.read(section.offset, section.size)
        return _decompress(data) if section.flags & SHF_COMPRESSED else data

    def notes(self) -> Iterator[Note]:
        # A separate debug file keeps its note sections, but its segments' offsets mean nothing.
        if sections := [s for s in self.sections if s.type == SHT_NOTE]:
            for section in sections[:MAX_NOTES]:
                yield from _notes(
                    self.read(section.offset, min(section.size, MAX_NOTE_BYTES)), section.alignment
                )
            return
        for segment in [s for s in self.segments if s.type == PT_NOTE][:MAX_NOTES]:
            offset = segment.address - self.base if self._loaded else segment.offset
            yield from _notes(self.read(offset, min(segment.file_size, MAX_NOTE_BYTES)), segment.alignment)

    @cached_property
    def build_id(self) -> str | None:
        wanted = ("GNU", NT_GNU_BUILD_ID)
        return next(
            (note.data.hex() for note in self.notes() if note[:2] == wanted and 0 < len(note.data) <= 64),
            None,
        )

    @cached_property
    def dynamic(self) -> dict[int, int]:
        """The dynamic section's values by tag."""
        segment = self.segment(PT_DYNAMIC)
        if segment is None or not segment.file_size:
            return {}
        return dynamic_entries(self.read_address(segment.address, min(segment.file_size, MAX_DYNAMIC_BYTES)))

    @cached_property
    def symtab(self) -> SymbolTable | None:
        return self._symbol_section(SHT_SYMTAB)

    @cached_property
    def dynsym(self) -> SymbolTable | None:
        if self.sections or not {DT_SYMTAB, DT_STRTAB, DT_STRSZ} <= self.dynamic.keys():
            return self._symbol_section(SHT_DYNSYM)
        entries = self.read_address(self.dynamic[DT_SYMTAB], self._dynamic_symbol_count() * _SYMBOL.size)
        return SymbolTable(entries, self.read_address(self.dynamic[DT_STRTAB], self.dynamic[DT_STRSZ]))

    def symbols(self) -> SymbolTable:
        """The full table if there is one, or else the exports."""
        return self.symtab or self.dynsym or SymbolTable()

    def _table(
        self, layout: struct.Struct, offset: int, entry_size: int, count: int
    ) -> list[tuple[Any, ...]]:
        if count and entry_size != layout.size:
            raise ElfError(f"a header table has entries of {entry_size} bytes")
        return list(layout.iter_unpack(self.read(offset, count * layout.size)))

    def _symbol_section(self, kind: int) -> SymbolTable | None:
        table = next((section for section in self.sections if section.type == kind), None)
        if table is None:
            return None
        if table.link >= len(self.sections):
            raise ElfError(f"{table.name} has no string table")
        return SymbolTable(self.contents(table), self.contents(self.sections[table.link]))

    def _dynamic_symbol_count(self) -> int:
        """Only the hash tables say how long the dynamic symbol table is."""
        if DT_HASH in self.dynamic:
            return int.from_bytes(self.read_address(self.dynamic[DT_HASH] + 4, 4), "little")
        if (table := self.dynamic.get(DT_GNU_HASH)) is None:
            return 0
        bucket_count, first, bloom_words = struct.unpack("<3I", self.read_address(table, 12))
        buckets = table + 16 + 8 * bloom_words
        last: int = max(memoryview(self.read_address(buckets, 4 * bucket_count)).cast("I"), default=0)
        if last < first:
            return int(first)
        chains = buckets + 4 * (bucket_count - first)
        for index in range(last, last + PAGE):
            if self.read_address(chains + 4 * index, 1)[0] & 1:
                return index + 1
        raise ElfError("a symbol hash chain does not end")


def string_at(table: bytes, offset: int, limit: int = MAX_NAME) -> str:
    end = table.find(b"\0", offset, offset + limit)
    return table[offset : offset + limit if end < 0 else end].decode(errors="replace")


def dynamic_entries(data: bytes) -> dict[int, int]:
    entries = {}
    for tag, value in struct.iter_unpack("<QQ", data[: len(data) & ~15]):
        if not tag:
            break
        entries[tag] = value
    return entries


def _occurrences(data: bytes, wanted: bytes) -> Iterator[int]:
    position = -1
    for _ in range(PAGE):
        if (position := data.find(wanted, position + 1)) < 0:
            return
        yield position


def _notes(data: bytes, alignment: int) -> Iterator[Note]:
    padding = 7 if alignment == 8 else 3
    position = 0
    for _ in range(MAX_NOTES):
        if position + 12 > len(data):
            return
        name_size, size, kind = struct.unpack_from("<3I", data, position)
        start = (position + 12 + name_size + padding) & ~padding
        if start + size > len(data):
            raise ElfError("a note is longer than its segment")
        yield Note(string_at(data, position + 12, name_size), kind, data[start : start + size])
        position = (start + size + padding) & ~padding


def _decompress(data: bytes) -> bytes:
    if len(data) < _COMPRESSION.size:
        raise ElfError("a compressed section has no header")
    method, size = _COMPRESSION.unpack_from(data)
    if not 0 < size <= min(MAX_READ, len(data) * MAX_EXPANSION):
        raise ElfError(f"a compressed section claims to hold {size} bytes")
    if method not in (ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD):
        raise ElfError(f"a section is compressed by unknown method {method}")
    inflate = _inflate_zlib if method == ELFCOMPRESS_ZLIB else _inflate_zstd
    plain = inflate(data[_COMPRESSION.size :], size)
    if len(plain) != size:
        raise ElfError("a compressed section is cut short")
    return plain


def _inflate_zlib(data: bytes, size: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(data, size)
    except zlib.error as error:
        raise ElfError(f"a compressed section is damaged: {error}") from error


def _inflate_zstd(data: bytes, size: int) -> bytes:
    import zstandard

    try:
        return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(size)
    except zstandard.ZstdError as error:
        raise ElfError(f"a compressed section is damaged: {error}") from error
