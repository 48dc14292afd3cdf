"""The function, file and line of a frame."""

from typing import NamedTuple

from gpucore.debuginfo.unwind import StackFrame


class Location(NamedTuple):
    function: str | None = None  # qualified, without parameters
    file: str | None = None
    line: int | None = None
    inlined: bool = False


def describe(frame: StackFrame) -> list[Location]:
    """Innermost first, and never empty: the last is the real function, any before it were inlined into it."""
    module = frame.module
    if module is None:
        return [Location()]
    pc = frame.lookup_pc
    place = module.debug_info.place(pc - module.bias) if module.debug_info else None
    if place is None:
        return [Location(module.function_name(pc))]
    *inlined, own = place.scopes
    locations, file, line = [], place.file, place.line
    for scope in inlined:
        locations.append(Location(scope.name, file, line, inlined=True))
        file, line = scope.call_file, scope.call_line
    return [*locations, Location(own.name or module.function_name(pc), file, line)]
