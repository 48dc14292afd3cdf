"""The values of a frame's parameters and local variables. One that is not certain is None."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from gpucore.debuginfo.debug_info import DebugInfo, Place
from gpucore.debuginfo.expressions import Machine, Unknown, signed
from gpucore.debuginfo.module import Module
from gpucore.debuginfo.records import CallSite, Expression, Located, Variable
from gpucore.debuginfo.unwind import StackFrame
from gpucore.dump.memory import Unreadable

MAX_ENTRY_VALUES = 64  # looked up in callers for one frame's variables
MAX_TAIL_CALLS = 3  # between a call and the frame that it led to

_POPS_AND_RETURN = (b"\x5b", b"\x5d", b"\x41\x5c", b"\x41\x5d", b"\x41\x5e", b"\x41\x5f", b"\xc3")


class ScopeVariables(NamedTuple):
    function: str | None  # as `describe` names it
    values: dict[str, int | None]  # each wanted name that this function has; signed if its type is
    addresses: dict[str, int]  # of those that are in memory, which is how to get at an aggregate


def variables(frame: StackFrame, names: Iterable[str]) -> list[ScopeVariables]:
    """One item for each function at the frame's pc, inlined ones first. Empty without DWARF.

    The values in a guessed frame are as sure as that guess.
    """
    machine = _machine_for(frame, iter(range(MAX_ENTRY_VALUES)))
    if machine is None:
        return []
    wanted, address, found = frozenset(names), machine.address, []
    for scope in machine.place.scopes:
        declared = machine.info.variables(scope.id, wanted)
        visible = {v.name: v for v in declared if any(start <= address < end for start, end in v.visible)}
        result = ScopeVariables(scope.name, dict.fromkeys(visible), {})
        for variable in visible.values():
            with suppress(Unknown):
                _evaluate(variable, machine, result)
        found.append(result)
    return found


class _FunctionMachine(Machine):
    """Evaluates in a function that has debug information. `budget` is shared with those of its callers."""

    def __init__(
        self, frame: StackFrame, module: Module, info: DebugInfo, place: Place, budget: Iterator[int]
    ) -> None:
        super().__init__(module, _trusted_registers(frame, module), frame.cfa)
        self.info = info
        self.place = place
        self.function = place.function
        self.address = frame.lookup_pc - module.bias
        self._frame = frame
        self._budget = budget

    def current(self, locations: Iterable[Located]) -> Expression:
        return next((place.expression for place in locations if place.start <= self.address < place.end), ())

    def frame_base(self) -> int:
        expression = self.current(self.info.frame_base(self.function))
        return Machine(self.module, self._registers, self._cfa).locate(expression)[1]

    def entry_value(self, register: int) -> int:
        """What the caller passed, provided that its call provably led here."""
        frame = self._frame.caller
        caller = frame and next(self._budget, None) is not None and _machine_for(frame, self._budget)
        if not frame or not caller or frame.interrupted:
            raise Unknown
        sites = caller.info.call_sites(caller.function)
        site = next((site for site in sites if site.return_pc == frame.pc - caller.module.bias), None)
        routes = self._routes(site, caller, MAX_TAIL_CALLS) if site else []
        if len(routes) != 1:
            raise Unknown
        return routes[0].entry_value(register)

    def _routes(self, site: CallSite, caller: Machine, depth: int) -> list["_Entered"]:
        """Each way in which a call can have come to this function, directly or by tail calls."""
        entered = _Entered(self.module, site, caller)
        entry = self._callee(site, caller) - self.module.bias
        if entry == self.function.entry:
            return [entered]
        between = self.info.function_at(entry)
        if between is None or between.entry != entry or not depth or next(self._budget, None) is None:
            raise Unknown
        jumps = (jump for jump in self.info.call_sites(between) if jump.tail)
        return [route for jump in jumps for route in self._routes(jump, entered, depth - 1)]

    def _callee(self, site: CallSite, caller: Machine) -> int:
        if isinstance(site.callee, int):
            return site.callee + caller.module.bias
        if isinstance(site.callee, tuple):
            return caller.locate(site.callee)[1]
        if site.callee is None or (address := self.module.symbol_address(site.callee)) is None:
            raise Unknown
        return address


class _Entered(Machine):
    """A function that has just been called: nothing is known of it but its arguments."""

    def __init__(self, module: Module, site: CallSite, caller: Machine) -> None:
        super().__init__(module, {})
        self._arguments = site.arguments
        self._caller = caller

    def entry_value(self, register: int) -> int:
        return self._caller.run(self._arguments.get(register, ()))


def _machine_for(frame: StackFrame, budget: Iterator[int]) -> _FunctionMachine | None:
    module = frame.module
    if module is None or module.debug_info is None:
        return None
    place = module.debug_info.place(frame.lookup_pc - module.bias)
    return _FunctionMachine(frame, module, module.debug_info, place, budget) if place else None


def _trusted_registers(frame: StackFrame, module: Module) -> Mapping[str, int]:
    """clang goes on locating variables from rsp in an epilogue, after rsp has moved."""
    with suppress(Unreadable):
        if frame.interrupted and module.read(frame.pc, 2).startswith(_POPS_AND_RETURN):
            return {name: value for name, value in frame.registers.items() if name != "rsp"}
    return frame.registers


def _evaluate(variable: Variable, machine: _FunctionMachine, result: ScopeVariables) -> None:
    expression, size = machine.current(variable.locations), variable.size
    if expression and expression[-1].name == "piece" and expression[-1].operands == (size,):
        expression = expression[:-1]
    kind, value = machine.locate(expression)
    if kind == "address":
        result.addresses[variable.name] = value
        value = machine.load(value, size or 0)
    if size and 0 < size <= 8:
        value &= (1 << 8 * size) - 1
        result.values[variable.name] = signed(value, size) if variable.signed else value
