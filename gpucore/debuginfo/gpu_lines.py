"""From an address in a GPU code object to its source line, and the calls that were inlined to get there."""

import io
import struct
from bisect import bisect_right
from functools import cache, cached_property
from typing import NamedTuple

from gpucore.debuginfo.binary import Binary
from gpucore.debuginfo.dwarf.constants import At
from gpucore.debuginfo.dwarf.functions import Functions
from gpucore.debuginfo.dwarf.lines import LineTable, Row
from gpucore.debuginfo.dwarf.units import Dwarf, Unit
from gpucore.debuginfo.elf import ElfError, ElfFile
from gpucore.debuginfo.records import Span

_DAMAGE = (ElfError, LookupError, struct.error, OverflowError)


class Frame(NamedTuple):
    function: str | None
    file: str | None
    line: int | None


class _Embedded(Binary):
    """A code object is seldom a file of its own: it lies inside a library, or in the process's memory."""

    def __init__(self, image: ElfFile) -> None:
        ElfFile.__init__(self, image.read)

    def view(self, name: str) -> memoryview:
        return memoryview(self.section_data(name) or b"")


class GpuLines:
    """Addresses are the file's own."""

    def __init__(self, image: ElfFile) -> None:
        self._image = image
        self._spans = cache(lambda unit: self._functions.spans(unit))
        self._function = cache(lambda function: self._functions.read(function))
        self._table = cache(_line_table)
        self.problem: str | None = None  # why an address got no frames

    def frames(self, address: int) -> list[Frame]:
        """Innermost first."""
        try:
            return self._frames(address)
        except _DAMAGE:
            self.problem = "its debug information is damaged"
            return []

    def _frames(self, address: int) -> list[Frame]:
        unit = _covering(self._unit_spans, address)
        if unit is None:
            self.problem = "it was built without debug information"
            return []
        names, rows = self._table(self._dwarf.unit_at(unit))
        index = bisect_right(rows, address, key=lambda row: row[0])
        _, number, line = rows[index - 1] if index else (0, -1, 0)
        place = (names.file(number), line or None)
        function = _covering(self._spans(unit), address)
        if function is None:  # with -gline-tables-only, a function has an entry only if it has inlined calls
            return [Frame(None, *place)]
        frames = []
        for scope in reversed(self._function(function).scopes):
            if any(start <= address < end for start, end in scope.ranges):
                frames.append(Frame(scope.name, *place))
                place = (scope.call_file, scope.call_line)
        return frames

    @cached_property
    def _dwarf(self) -> Dwarf:
        return Dwarf(_Embedded(self._image))

    @cached_property
    def _functions(self) -> Functions:
        return Functions(self._dwarf)

    @cached_property
    def _unit_spans(self) -> list[Span]:
        return self._functions.unit_spans()


def _covering(spans: list[Span], address: int) -> int | None:
    index = bisect_right(spans, address, key=lambda span: span[0])
    return spans[index - 1][2] if index and address < spans[index - 1][1] else None


def _line_table(unit: Unit) -> tuple[LineTable, list[Row]]:
    """A GPU's line program counts in words and LineTable's rows in bytes, so pyelftools runs it."""
    from elftools.dwarf.lineprogram import LineProgram
    from elftools.dwarf.structs import DWARFStructs

    start = unit.root.number(At.STMT_LIST) or 0
    stream = io.BytesIO(unit.dwarf.section("line"))
    stream.seek(start)
    try:
        structs = DWARFStructs(True, 8 * unit.offset_size, 8, unit.version)
        header = structs.Dwarf_lineprog_header.parse_stream(stream)
        end = start + structs.initial_length_field_size() + header.unit_length
        states = [
            entry.state for entry in LineProgram(header, stream, structs, stream.tell(), end).get_entries()
        ]
    except Exception as error:
        raise ElfError("a line table is damaged") from error
    rows = {
        state.address: (state.address, state.file, state.line)
        for state in states
        if state and not state.end_sequence
    }
    return LineTable(unit), sorted(rows.values())
