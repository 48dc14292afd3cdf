"""Threads, grouped by stack, and what they wait for."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gpucore.diagnosis import names
from gpucore.model.report import Report
from gpucore.model.threads import AwaitedSignal, Event, Frame, PythonFrame, Thread, Wait
from gpucore.model.wording import plural
from gpucore.render.outline import Line, Section, capped, known, left_out, listed
from gpucore.render.view.process import KNOWN_BY
from gpucore.render.view.signals import Signals, comparison

_BRIEF_GROUPS = 4
_BRIEF_TIDS = 3
_BRIEF_WAITS = 2
_BRIEF_SIGNALS = 3
_BRIEF_FRAMES = 3
# The overview starts a stack at the call that enters these libraries.
_PLUMBING = ("libc.so", "libc-", "libpthread", "libstdc++", "libhsa", "libamdhip", "ld-linux", "[vdso")


class Threads:
    def __init__(self, report: Report, signals: Signals) -> None:
        self._threads = report.threads
        self._signals = signals
        self._blamed = {tid for finding in report.findings for tid in finding.threads}
        end = report.process.termination
        self._dying = end.tid if end and end.origin in ("fault", "self") else None

    def section(self, complete: bool) -> Section:
        groups = self._groups()
        if complete:
            return Section(title="Threads", note=self._totals(), lines=[*map(self._full, groups)])
        active = [group for group in groups if not group[0].idle]
        lines = [*map(self._brief, active[:_BRIEF_GROUPS])]
        others = sum(map(len, active[_BRIEF_GROUPS:]))
        idle = sum(thread.idle for thread in self._threads)
        rest = listed(
            others and plural(others, "more thread"),
            idle and f"{plural(idle, 'idle thread')} of the runtime",
            bool(active) and "whole stacks",
        )
        return Section(title="Threads", note=self._totals(), lines=[*lines, left_out(rest, "--threads")])

    def _totals(self) -> str:
        waiting = sum(thread.wait is not None and not thread.idle for thread in self._threads)
        return listed(f"{len(self._threads):,} in all", waiting and f"{waiting:,} waiting for signals")

    def _groups(self) -> list[list[Thread]]:
        groups: dict[object, list[Thread]] = defaultdict(list)
        for thread in self._threads:
            stack = tuple(frame.function or frame.pc for frame in thread.frames[:1]), thread.frames[1:]
            groups[_activity(thread), thread.tid == self._dying, stack, thread.python_frames].append(thread)
        return sorted(groups.values(), key=self._rank)

    def _rank(self, group: Sequence[Thread]) -> tuple[bool, ...]:
        first = group[0]
        blocked = self._awaited(first) or first.hip_call
        blamed = any(thread.tid in self._blamed for thread in group)
        return first.idle, first.tid != self._dying, not blamed, not blocked

    def _heading(self, group: Sequence[Thread], children: Sequence[Line]) -> Line:
        first = group[0]
        tids = listed(
            *(str(thread.tid) for thread in group[:_BRIEF_TIDS]), len(group) > _BRIEF_TIDS and "..."
        )
        return Line(
            label=f"Thread {first.tid}" if len(group) == 1 else plural(len(group), "thread"),
            style="dim" if first.idle else "strong",
            text=listed(_activity(first), first.tid == self._dying and "ended the process"),
            note=f"({tids})" if len(group) > 1 else "",
            children=children,
        )

    def _brief(self, group: Sequence[Thread]) -> Line:
        waits = Counter(filter(None, map(self._awaited, group))).most_common()

        def wait_line(entry: tuple[str, int]) -> Line:
            return Line(
                label="for", style="warn", text=entry[0], note=f"({entry[1]} of them)" * (len(waits) > 1)
            )

        lines = capped(waits, _BRIEF_WAITS, wait_line, "wait", "--threads")
        first = group[0]
        if first.frames:
            lines.append(Line(label="in", style="plain", text=_call_chain(first.frames)))
        if first.python_frames:
            calls = map(_python_frame, first.python_frames[:_BRIEF_FRAMES])
            lines.append(Line(label="in Python", style="plain", text=" < ".join(calls)))
        return self._heading(group, lines)

    def _awaited(self, thread: Thread) -> str:
        if (wait := thread.wait) is None:
            return self._other_wait(thread)
        joint = " and " if wait.wait_all else " or "
        signals = [self._signals.brief(each.handle, _goal(each)) for each in wait.signals[:_BRIEF_SIGNALS]]
        if rest := len(wait.signals) - len(signals):
            signals.append(f"{rest} more")
        text = f"signal {joint.join(signals)}" if signals else "a signal that could not be identified"
        return f"{text} (inferred)" if wait.known_by == "inferred" else text

    def _other_wait(self, thread: Thread) -> str:
        if (lock := thread.lock) and lock.kind == "join":
            return f"thread {lock.owner} to end"
        if lock:
            return f"mutex {lock.address}, held by thread {lock.owner}"
        if thread.full_ring:
            return f"a free slot in ring {thread.full_ring}"
        polled = " or ".join(map(self._signals.brief, thread.polled_signals))
        return polled and f"signal {polled}, which it seems to poll (inferred)"

    def _full(self, group: Sequence[Thread]) -> Line:
        by_wait: dict[object, list[Thread]] = defaultdict(list)
        for thread in group:
            by_wait[thread.wait, self._other_wait(thread)].append(thread)
        lines = []
        for same in by_wait.values():
            waits = [*self._full_wait(same[0])]
            tids = ", ".join(str(thread.tid) for thread in same)
            lines += (
                [Line(label="tid", style="plain", text=tids, children=waits)] if len(group) > 1 else waits
            )
        first = group[0]
        lines += [_full_frame(number, frame) for number, frame in enumerate(first.frames)]
        lines += [
            Line(label="Python", style="accent", text=_python_frame(each)) for each in first.python_frames
        ]
        return self._heading(group, lines)

    def _full_wait(self, thread: Thread) -> Iterator[Line]:
        if other := self._other_wait(thread):
            yield Line(label="waits for", style="warn", text=other)
        if wait := thread.wait:
            signals = [
                self._signals.full(f"for {_goal(each) or '?'} on signal", each.handle)
                for each in wait.signals
            ]
            yield Line(
                label="waits:",
                style="warn",
                text=_manner(wait),
                note=f"({KNOWN_BY[wait.known_by]})",
                children=[*signals, *map(_event, wait.events)],
            )


def _activity(thread: Thread) -> str:
    if thread.wait:
        doing = "asleep" if thread.wait.sleeping else "spinning"
    elif thread.lock or thread.full_ring:
        doing = "blocked"
    else:
        doing = f"in system call {thread.syscall}" if thread.syscall else "" if thread.frames else "no stack"
    return listed(
        thread.role == "runtime" and ("the runtime's, idle" if thread.idle else "the runtime's"),
        listed(doing, thread.hip_call and f"in {thread.hip_call}", separator=" "),
        thread.exiting and "running exit handlers",
        thread.holds_gil and "holds the GIL",
    )


def _goal(signal: AwaitedSignal) -> str:
    return comparison(signal.condition, signal.compare_value) if signal.condition else ""


def _manner(wait: Wait) -> str:
    if wait.timed is False:
        timeout = "no timeout"
    elif wait.timeout is None:
        timeout = "with a timeout" if wait.timed else "timeout ?"
    else:
        timeout = f"timeout {plural(wait.timeout, 'tick')}"
    several = (
        len(wait.signals) > 1 and f"for {'all' if wait.wait_all else 'any'} of {len(wait.signals)} signals"
    )
    return listed(several, timeout, f"wait hint {known(wait.hint)}")


def _event(event: Event) -> Line:
    return Line(
        text=listed(
            f"KFD event {event.id}", f"type {known(event.type)}", event.signal and f"signal {event.signal}"
        )
    )


def _call_chain(frames: Sequence[Frame]) -> str:
    own = (depth for depth, frame in enumerate(frames) if not (frame.library or "").startswith(_PLUMBING))
    start = max(next(own, 0) - 1, 0)
    calls = []
    for frame in frames[start : start + _BRIEF_FRAMES]:
        name = names.kernel(frame.function.removesuffix(" const")) if frame.function else _location(frame)
        calls.append(listed(name, frame.guessed and "(guessed)", separator=" "))
    return " < ".join(calls)


def _location(frame: Frame) -> str:
    return f"{frame.library}+{known(frame.offset)}" if frame.library else str(frame.pc)


def _full_frame(number: int, frame: Frame) -> Line:
    source = frame.file and f"at {frame.file}:{known(frame.line)}"
    remarks = listed(
        frame.library and _location(frame), frame.inlined and "inlined", frame.guessed and "guessed"
    )
    return Line(
        label=f"#{number:<2} {frame.pc}",
        style="dim",
        text=listed(frame.function, source, separator=" "),
        note=remarks and f"({remarks})",
    )


def _python_frame(frame: PythonFrame) -> str:
    return f"{frame.function} ({frame.file}:{known(frame.line)})"
