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
    pc, info = frame.lookup_pc, module.debug_info
    if info is None:
        return [Location(module.function_name(pc))]
    if (place := info.place(pc - module.bias)) is None:
        return [Location(module.function_name(pc), *info.line(pc - module.bias))]
    *inlined, own = place.scopes
    locations, file, line = [], place.file, place.line
    for scope in inlined:
        locations.append(Location(scope.name, file, line, inlined=True))
        file, line = scope.call_file if scope.call_line else None, scope.call_line
    return [*locations, Location(own.name or module.function_name(pc), file, line)]
