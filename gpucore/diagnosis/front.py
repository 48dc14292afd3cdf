"""Which packets of an AQL queue may be running.

Host memory cannot prove that a kernel runs. The packet processor may invalidate a header when the packet
starts or when it ends, and the read index may lag behind both, so the answer is a list of candidates.
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from gpucore.model.base import Address
from gpucore.model.queues import Packet, Queue
from gpucore.model.threads import Signal

Signals = Mapping[Address, Signal]


class Front(NamedTuple):
    running: tuple[Packet, ...]  # the first suspect first
    waiting: tuple[Packet, ...]  # all that comes after them, in order
    unwritten: Packet | None  # a slot at the read index that would look the same if it was never published


def is_barrier(packet: Packet) -> bool:
    return packet.type.startswith("barrier")


def may_block(packet: Packet) -> bool:
    return is_barrier(packet) and not packet.satisfied


def find_front(queue: Queue, signals: Signals) -> Front:
    packets = [packet for packet in queue.packets if packet.state != "consumed"]
    taken = list(takewhile(lambda packet: not packet.header_valid and packet.type != "empty", packets))
    waiting = packets[len(taken) :]
    unwritten = (
        packets[0] if packets and packets[0].state == "pending" and not packets[0].header_valid else None
    )
    # Nothing starts behind a barrier that waits, so only the last packet taken can be one.
    if taken and may_block(taken[-1]) and not _completed(taken[-1], signals):
        waiting.insert(0, taken.pop())

    running = _unfinished(taken, signals)
    # Without indices, a kernel that has no completion signal looks the same when it runs and when it is done.
    proven = [packet for packet in running if packet.state == "pending" or _incomplete(packet, signals)]
    if running and running[0].state != "pending":
        running = proven[:1] + [packet for packet in reversed(running) if packet not in proven[:1]]
    if not proven and waiting and may_block(waiting[0]) and waiting[0].satisfied is not None:
        running = []
    started = _free_to_start(waiting, queue_busy=bool(proven))
    running += [packet for packet in started if not is_barrier(packet)] or ([] if running else started[:1])
    return Front(tuple(running), tuple(waiting[len(started) :]), unwritten)


def _unfinished(taken: Sequence[Packet], signals: Signals) -> list[Packet]:
    """Kernels mostly end in order, so one that has completed its signal clears those before it."""
    newest_done = max((n for n, packet in enumerate(taken) if _completed(packet, signals)), default=-1)
    kernels = [(n, packet) for n, packet in enumerate(taken) if not is_barrier(packet)]
    later = [packet for n, packet in kernels if n > newest_done or _incomplete(packet, signals)]
    return later or [p for _, p in kernels if p.state == "pending" and not _completed(p, signals)]


def _free_to_start(waiting: Sequence[Packet], queue_busy: bool) -> list[Packet]:
    started: list[Packet] = []
    for packet in waiting:
        if not packet.header_valid or may_block(packet) or (packet.barrier_bit and queue_busy):
            break
        started.append(packet)
        queue_busy |= not is_barrier(packet)
    return started


def _completion(packet: Packet, signals: Signals) -> Signal | None:
    return signals.get(packet.completion_signal) if packet.completion_signal else None


def _completed(packet: Packet, signals: Signals) -> bool:
    signal = _completion(packet, signals)
    return signal is not None and signal.value is not None and signal.value <= 0


def _incomplete(packet: Packet, signals: Signals) -> bool:
    signal = _completion(packet, signals)
    return signal is not None and signal.value is not None and signal.value > 0
