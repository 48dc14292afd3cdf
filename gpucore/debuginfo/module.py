"""One loaded program or library, with the files on this machine that match it."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from msgspec import ValidationError

from gpucore.debuginfo.binary import Binary
from gpucore.debuginfo.cache import Cache
from gpucore.debuginfo.cfi import UnwindTable
from gpucore.debuginfo.debug_info import DAMAGE, DebugInfo
from gpucore.debuginfo.elf import ElfError, ElfFile
from gpucore.debuginfo.layouts import Layouts, find_layouts
from gpucore.debuginfo.matching import build_id_in_core, is_debug_file_of, is_same_build
from gpucore.debuginfo.placement import VDSO, Placement
from gpucore.debuginfo.search import DELETED, Search
from gpucore.debuginfo.symbol_table import SymbolTable
from gpucore.dump.image import ProcessImage
from gpucore.dump.memory import Unreadable

if TYPE_CHECKING:
    from gpucore.debuginfo.symbol_names import FunctionNames

MAX_VDSO_BYTES = 1 << 20

T = TypeVar("T")


class Module:
    """Files are looked for on first need. Every address that goes in or comes out is the process's."""

    def __init__(
        self, placement: Placement, image: ProcessImage, search: Search, warnings: list[str]
    ) -> None:
        self.path = placement.path.removesuffix(DELETED)
        self.name = self.path.rpartition("/")[2]
        self.start = placement.start
        self.end = placement.end  # .bss included
        self.executable = placement.executable  # (start, end) ranges
        self.writable = placement.writable
        self.build_id = build_id_in_core(placement)
        self.memory = image.memory
        self._placement = placement
        self._image = image
        self._search = search
        self._warnings = warnings
        self._given: list[Binary] = []
        self._answers: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"<Module {self.name} at {self.start:#x}>"

    @cached_property
    def bias(self) -> int:
        """What the loader added to the file's addresses."""
        elf = self._placement.header or self.file
        return self.start - (elf.base if elf else 0)

    @cached_property
    def file(self) -> ElfFile | None:
        """The library itself, never a separate debug file or another build."""
        if self.path == VDSO:
            with suppress(ElfError):
                return ElfFile.from_bytes(self._vdso)
        return self._library

    @cached_property
    def debug_info(self) -> DebugInfo | None:
        file = self._debug_file
        if file is None or not file.has_dwarf:
            return None
        if (link := file.link(".gnu_debugaltlink")) is None:
            return DebugInfo(file, None, self.remember)
        candidates = _open_all(self._search.alt_files(link[0], link[1].hex(), file.path))
        if alt := next((alt for alt in candidates if alt.build_id == link[1].hex()), None):
            return DebugInfo(file, alt, self.remember)
        self._warn(f"the debug information in {file.path} needs {link[0]}; give its folder with --debug-dir")
        return None

    @property
    def looked_for(self) -> bool:
        """Whether anything has needed its files yet."""
        return "_library" in vars(self)

    @cached_property
    def symbols(self) -> Literal["debug_info", "symtab", "exports", "none"]:
        """The best that is known of its functions and data."""
        if self.debug_info:
            return "debug_info"
        if any(file and file.has_symtab for file in (self._debug_file, self._library)):
            return "symtab"
        return "exports" if self.file else "none"

    @cached_property
    def symbol_table(self) -> SymbolTable:
        """The fullest one at hand. Its addresses lack the bias."""
        for file in filter(None, (self._debug_file, self.file)):
            with suppress(ElfError):
                if table := file.symtab or file.dynsym:
                    return table
        return SymbolTable()

    @cached_property
    def unwind_table(self) -> UnwindTable | None:
        with suppress(ElfError):
            return UnwindTable(self.file, self.remember) if self.file else None
        return None

    def symbol_address(self, mangled: str) -> int | None:
        """Of a function or a variable, static members included."""
        symbol = self.symbol_table.find(mangled)
        return symbol.address + self.bias if symbol else None

    def function_start(self, pc: int) -> int | None:
        """By the unwind table, where a part that the compiler moved out of line is a function of its own."""
        entry = self.unwind_table and self.unwind_table.entry(pc - self.bias)
        return entry.start + self.bias if entry else None

    def function_name(self, pc: int) -> str | None:
        """By the symbol table: demangled, without parameters."""
        address = pc - self.bias
        if self.symbols == "none":
            return None
        return self.remember(f"name {address}", str | None, lambda: self._function_names.at(address))

    def layouts(self, names: Sequence[str]) -> Layouts | None:
        """Classes by qualified name; one that ends in "<" gives every instantiation. None without DWARF."""
        return find_layouts(self.debug_info, names) if self.debug_info else None

    def is_code(self, address: int) -> bool:
        return any(start <= address < end for start, end in self.executable)

    def read(self, address: int, size: int) -> bytes:
        """From the core; or from the file, for read-only bytes that the core omits. Raises `Unreadable`."""
        try:
            return self.memory.read(address, size)
        except Unreadable:
            if self.file and not any(start <= address < end for start, end in self.writable):
                with suppress(ElfError):
                    return self.file.read_address(address - self.bias, size)
            raise

    def matches(self, file: Binary) -> bool:
        return is_same_build(file, self._placement, self._image)

    def use(self, file: Binary) -> None:
        """Prefer this file, which `matches`, to any that a search finds, and forget what those gave."""
        self.flush()
        self._given.insert(0, file)
        self._answers = {}
        for name, member in vars(Module).items():
            if isinstance(member, cached_property):
                vars(self).pop(name, None)

    def remember(self, key: str, kind: Any, compute: Callable[[], T]) -> T | None:
        """Work something out from the files once, for this run and later ones. None if they are damaged."""
        if key not in self._answers:
            try:
                self._answers[key] = self._cache.get(key, kind, compute)
            except (*DAMAGE, ValidationError):
                self._answers[key] = None
                self._warn(f"the debug or unwind information of {self.name} is damaged; some was not used")
        answer: T | None = self._answers[key]
        return answer

    def flush(self) -> None:
        if "_cache" in vars(self):
            self._cache.flush()

    @cached_property
    def _cache(self) -> Cache:
        if self.path == VDSO:
            return Cache(f"vdso-{self.build_id}-{zlib.crc32(self._vdso)}")
        files = (self._library, self._debug_file, self.debug_info and self.debug_info.alt)
        return Cache("+".join(file.identity if file else "" for file in files))

    @cached_property
    def _function_names(self) -> "FunctionNames":
        from gpucore.debuginfo.symbol_names import FunctionNames

        return FunctionNames(self.symbol_table)

    @cached_property
    def _vdso(self) -> bytes:
        """The kernel maps the whole file, section headers and all, and always dumps it."""
        return self.memory.read_some(self.start, min(2 * (self.end - self.start), MAX_VDSO_BYTES))

    @cached_property
    def _library(self) -> Binary | None:
        if self.path.startswith("["):
            return None
        for file in self._candidates(self._search.libraries(self.path, self.build_id)):
            if file.has_code and self.matches(file):
                return file
        if path := self._search.resolve(self.path):
            self._warn(f"{path} was not used: {self._objection(path)}")
        return None

    @cached_property
    def _debug_file(self) -> Binary | None:
        """The matching file that has DWARF or, failing that, one with a full symbol table."""
        library = self._library
        if self.path.startswith("[") or (library and library.has_dwarf and not self._given):
            return library
        link = library and library.link(".gnu_debuglink")
        build_id = self.build_id or (library.build_id if library else None)
        paths = self._search.debug_files(
            self.path, build_id, link[0] if link else "", library.path if library else None
        )
        best = None
        for file in self._candidates(paths, library):
            if (file.has_dwarf or (best is None and file.has_symtab)) and self._describes(file):
                if file.has_dwarf:
                    return file
                best = file
        return best

    def _describes(self, file: Binary) -> bool:
        library = self._library
        if library and library.build_id:
            return is_debug_file_of(file, library)
        return self.matches(file) and (library is None or is_debug_file_of(file, library))

    def _candidates(self, paths: Iterable[Path], library: Binary | None = None) -> Iterator[Binary]:
        yield from self._given
        if library:
            yield library
        yield from _open_all(paths)

    def _objection(self, path: Path) -> str:
        try:
            return self.difference(Binary(path))
        except ElfError as error:
            return f"it cannot be read ({error})"

    def difference(self, file: Binary) -> str:
        """Why a file that does not match is not this module."""
        if self.build_id:
            return f"its build id is {file.build_id or 'missing'}, and the core's is {self.build_id}"
        return f"it differs from what the core holds of {self.name}, which shows no build id"

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)


def _open_all(paths: Iterable[Path]) -> Iterator[Binary]:
    for path in paths:
        with suppress(ElfError):
            yield Binary(path)
