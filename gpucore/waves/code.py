"""From a pc to its code object, function and source lines."""

from bisect import bisect_right
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from gpucore.debuginfo.demangle import demangle
from gpucore.debuginfo.elf import ElfError, ElfFile
from gpucore.debuginfo.gpu_lines import Frame, GpuLines
from gpucore.debuginfo.symbol_table import SymbolTable
from gpucore.dump.elf import EM_AMDGPU
from gpucore.dump.memory import PAGE, Memory
from gpucore.model.waves import SourceFrame
from gpucore.runtime.code_objects import CodeObjects, LoadedCode
from gpucore.runtime.loader import CodeSite, find_code_objects
from gpucore.waves.saved import GpuState

MAX_SEARCHED_PAGES = 1 << 16  # back from all pcs, for the headers of their code objects


def code_sites(state: GpuState) -> tuple[CodeSite, ...]:
    """The loader's list; or, as that is in the host core, the loaded images that waves are in."""
    if state.r_debug is None:
        return ()
    if sites := find_code_objects(state.memory, state.r_debug):
        return sites
    searched: set[int] = set()
    starts = []
    for page in sorted({wave.state.pc & -PAGE for wave in state.waves}):
        while page not in searched and len(searched) < MAX_SEARCHED_PAGES and state.memory.has(page):
            searched.add(page)
            if _is_code_object(state.memory, page):
                starts.append(page)
                break
            page -= PAGE
    return tuple(CodeSite(uri=None, load_address=start) for start in starts)


def _is_code_object(memory: Memory, address: int) -> bool:
    with suppress(ElfError):
        return ElfFile.in_memory(memory, address).machine == EM_AMDGPU
    return False


class Function(NamedTuple):
    start: int
    size: int
    symbol: str


class CodeMap:
    """One loaded code object. Addresses are the process's."""

    def __init__(self, code: LoadedCode) -> None:
        self.code = code
        self.base = code.site.load_address

    def function(self, address: int) -> Function | None:
        index = bisect_right(self._functions, address - self.base, key=lambda function: function[0]) - 1
        if index < 0:
            return None
        start, size, name = self._functions[index]
        start += self.base
        return Function(start, size, self._symbols.name(name)) if address < start + size else None

    def kernel_object(self, address: int) -> int | None:
        """None in a function that kernels call: any of them may have."""
        function = self.function(address)
        descriptor = function and self._symbols.find(f"{function.symbol}.kd")
        return self.base + descriptor.address if descriptor else None

    def frames(self, address: int) -> tuple[SourceFrame, ...]:
        function = self.function(address)
        found = self._lines.frames(address - self.base) if self._lines else []
        *inlined, (name, file, line) = found or [Frame(None, None, None)]
        name = demangle(function.symbol) if function else name
        frames = [
            SourceFrame(function=name, file=file, line=line, inlined=True) for name, file, line in inlined
        ]
        return (*frames, SourceFrame(function=name, file=file, line=line)) if name or file else ()

    @property
    def lacks(self) -> str | None:
        """Why it has no source lines."""
        if self.code.file is None:
            return "its file is not at hand, or is not the one that was loaded"
        return self._lines.problem if self._lines else None

    @cached_property
    def _lines(self) -> GpuLines | None:
        return GpuLines(self.code.file) if self.code.file else None

    @cached_property
    def _symbols(self) -> SymbolTable:
        for image in filter(None, (self.code.file, self.code.image)):
            with suppress(ElfError):
                return image.symbols()
        return SymbolTable()

    @cached_property
    def _functions(self) -> list[tuple[int, int, int]]:
        return self._symbols.functions()


class CodeMaps:
    def __init__(self, code_objects: CodeObjects) -> None:
        self._code_objects = code_objects
        self._maps: dict[LoadedCode, CodeMap] = {}

    def at(self, address: int) -> CodeMap | None:
        code = self._code_objects.at(address)
        return self._maps.setdefault(code, CodeMap(code)) if code else None
