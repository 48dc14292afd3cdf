"""Which packets of an AQL queue may be running.

Host memory cannot prove that a kernel runs. The packet processor may invalidate a header when the packet
starts or when it ends, and the read index may lag behind both, so the answer is a list of candidates.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from gpucore.model.queues import Packet, Queue
from gpucore.model.report import Report


class Front(NamedTuple):
    running: tuple[Packet, ...]  # the first suspect first
    waiting: tuple[Packet, ...]  # all that comes after them, in order
    unwritten: Packet | None  # a slot at the read index that would look the same if it was never published
    released: Packet | None  # a kernel just before the read index that is not shown to have finished


class Ledger:
    """Tells from its completion signal whether a packet has finished."""

    def __init__(self, report: Report) -> None:
        self._values = {signal.handle: signal.value for signal in report.signals}
        self._owed = Counter(
            packet.completion_signal
            for q in report.queues
            for packet in q.packets
            if packet.state == "pending"
        )
        copies = (
            packet for ring in report.sdma_rings for packet in ring.packets if packet.state == "pending"
        )
        self._owed.update(packet.target.signal for packet in copies if packet.target and packet.completes)

    def completed(self, packet: Packet) -> bool | None:
        value = self._values.get(packet.completion_signal) if packet.completion_signal else None
        if value is None:
            return None
        # Signals are reused: pending packets may account for all that is left of this one.
        return value <= (0 if packet.state == "pending" else self._owed[packet.completion_signal])


def is_barrier(packet: Packet) -> bool:
    return packet.type.startswith("barrier")


def may_block(packet: Packet) -> bool:
    return is_barrier(packet) and not packet.satisfied


def find_front(queue: Queue, ledger: Ledger) -> Front:
    packets = [packet for packet in queue.packets if packet.state != "consumed"]
    taken = list(takewhile(lambda packet: not packet.header_valid and packet.type != "empty", packets))
    waiting = packets[len(taken) :]
    unwritten = (
        packets[0] if packets and packets[0].state == "pending" and not packets[0].header_valid else None
    )
    # Nothing starts behind a barrier that waits, so only the last packet taken can be one.
    if taken and may_block(taken[-1]) and not ledger.completed(taken[-1]):
        waiting.insert(0, taken.pop())

    running = _unfinished(taken, ledger)
    # Without indices, a kernel that has no completion signal looks the same when it runs and when it is done.
    proven = [packet for packet in running if packet.state == "pending" or ledger.completed(packet) is False]
    if running and running[0].state != "pending":
        running = proven[:1] + [packet for packet in reversed(running) if packet not in proven[:1]]
    if not proven and waiting and may_block(waiting[0]) and waiting[0].satisfied is not None:
        running = []
    started = _free_to_start(waiting, queue_busy=bool(proven))
    running += [packet for packet in started if not is_barrier(packet)] or ([] if running else started[:1])
    released = None if unwritten or taken else _released(queue, ledger)
    return Front(tuple(running), tuple(waiting[len(started) :]), unwritten, released)


def _released(queue: Queue, ledger: Ledger) -> Packet | None:
    """AMD's debugger expects a running kernel at or after the read index, but nothing guarantees it."""
    last = next((packet for packet in reversed(queue.packets) if packet.state == "consumed"), None)
    in_doubt = last and last.dispatch and queue.read_index is not None and not ledger.completed(last)
    return last if in_doubt else None


def _unfinished(taken: Sequence[Packet], ledger: Ledger) -> list[Packet]:
    """Kernels mostly end in order, so one that has completed its signal clears those before it."""
    newest_done = max((n for n, packet in enumerate(taken) if ledger.completed(packet)), default=-1)
    kernels = [(n, packet) for n, packet in enumerate(taken) if not is_barrier(packet)]
    later = [packet for n, packet in kernels if n > newest_done or ledger.completed(packet) is False]
    return later or [p for _, p in kernels if p.state == "pending" and not ledger.completed(p)]


def _free_to_start(waiting: Sequence[Packet], queue_busy: bool) -> list[Packet]:
    started: list[Packet] = []
    for packet in waiting:
        if not packet.header_valid or may_block(packet) or (packet.barrier_bit and queue_busy):
            break
        started.append(packet)
        queue_busy |= not is_barrier(packet)
    return started
