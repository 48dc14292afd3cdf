"""Builds the one wait graph over threads, locks, signals, AQL packets and SDMA packets."""

from collections import defaultdict
from collections.abc import Sequence

from gpucore.diagnosis.front import Front, find_front, may_block
from gpucore.diagnosis.graph import Copy, Gate, Hole, Need, Node, Waiter, Work
from gpucore.model.base import Address, Condition, holds
from gpucore.model.queues import Packet, Queue, SdmaPacket, SdmaRing
from gpucore.model.report import Report
from gpucore.model.threads import Thread, Wait

ALL_BITS = -1
_HIP_LIBRARY = "libamdhip64"
_SYSTEM_LIBRARIES = ("libc.", "libc-", "libpthread", "libstdc++", "[vdso]", "linux-vdso")
_HIP_WAITS = ("Synchronize", "Free", "Memcpy", "Memset", "Destroy", "Reset")
_DATA_MOVES = ("copy", "fill")

Producer = tuple[Queue | SdmaRing, Packet | SdmaPacket]


class WaitGraph:
    def __init__(self, report: Report) -> None:
        self.signals = {signal.handle: signal for signal in report.signals}
        self.fronts = {queue.ring: find_front(queue, self.signals) for queue in report.queues}
        self.waiters = {thread.tid: Waiter(thread) for thread in report.threads}
        self.nodes: list[Node] = list(self.waiters.values())
        self.starts: list[Node] = []  # whatever shows that the process is held up
        self.woken: list[Waiter] = []  # asleep although the wait is over
        self._producers: dict[Address, list[tuple[Producer, Node]]] = defaultdict(list)
        self._tails: dict[Address, Node] = {}  # the last obstacle of each ring
        self._heads: dict[Address, Node] = {}
        self._unseen: list[Node] = []  # what may set any signal, by means that the core does not show
        self._unsubmitted: list[Node] = []  # what holds up packets that are not written yet

        gates = [gate for queue in report.queues for gate in self._add_queue(queue)]
        gates += [gate for ring in report.sdma_rings for gate in self._add_ring(ring)]
        self._unseen += [waiter for waiter in self.waiters.values() if _is_blocked_callback(waiter.thread)]
        for gate in gates:
            self._link_gate(gate)
        for waiter in self.waiters.values():
            self._link_thread(waiter)
        self.starts += [gate for gate in gates if gate.ahead is None and gate.packet.state == "pending"]
        for signal in report.signals:
            if signal.has_handler:
                self.starts += [obstacle for _, obstacle in self._producers.get(signal.handle, ())]

    def value(self, handle: Address) -> int | None:
        return self.signals[handle].value if handle in self.signals else None

    def _add_queue(self, queue: Queue) -> list[Gate]:
        front = self.fronts[queue.ring]
        obstacle = self._queue_head(queue, front)
        gates = []
        for packet in front.running + front.waiting:
            if may_block(packet) or obstacle is None:
                obstacle = Gate(queue, packet, obstacle)
                gates.append(obstacle)
            self._add_packet(queue, packet, packet.completion_signal, obstacle)
        self.nodes += gates
        if queue.pending is not None and queue.pending > queue.slots and queue.ring in self._heads:
            self.starts.append(self._heads[queue.ring])
            self._unsubmitted.append(self._heads[queue.ring])
        return gates

    def _queue_head(self, queue: Queue, front: Front) -> Node | None:
        head: Node
        if queue.pending and not queue.packets:
            head = Work(queue, front)
            self._unseen.append(head)
        elif (hole := _unpublished(front)) is not None:
            head = Hole(queue, hole, sum(packet.header_valid for packet in front.running + front.waiting))
            self._unsubmitted.append(head)
            if head.behind:
                self.starts.append(head)
        elif front.running:
            head = Work(queue, front)
        else:
            return None
        self.nodes.append(head)
        self._heads[queue.ring] = self._tails[queue.ring] = head
        return head

    def _add_ring(self, ring: SdmaRing) -> list[Gate]:
        packets = [packet for packet in ring.packets if packet.state != "consumed"]
        if any(packet.state == "pending" for packet in packets):
            packets = [packet for packet in packets if packet.state == "pending"]
        obstacle: Node | None = None
        gates = []
        for packet in packets:
            if packet.target and packet.type == "poll" and self._poll_may_block(packet):
                obstacle = Gate(ring, packet, obstacle)
                gates.append(obstacle)
                self.nodes.append(obstacle)
            elif _starts_copy(packet, obstacle):
                obstacle = Copy(ring, packet)
                self.nodes.append(obstacle)
            if obstacle:
                completed = packet.target.signal if packet.target and packet.completes else None
                self._add_packet(ring, packet, completed, obstacle)
        return gates

    def _poll_may_block(self, poll: SdmaPacket) -> bool:
        if poll.satisfied is not None:
            return not poll.satisfied
        # Without values, only a poll on what a queue has yet to complete can be told from history.
        return poll.target is not None and poll.target.signal in self._producers

    def _add_packet(
        self, owner: Queue | SdmaRing, packet: Packet | SdmaPacket, completes: Address | None, obstacle: Node
    ) -> None:
        self._heads.setdefault(owner.ring, obstacle)
        if packet.state == "pending":
            self._tails[owner.ring] = obstacle
        if completes:
            self._producers[completes].append(((owner, packet), obstacle))

    def _link_gate(self, gate: Gate) -> None:
        packet = gate.packet
        if isinstance(packet, SdmaPacket):
            tests = [(packet.target.signal, "EQ", _poll_reference(packet), ALL_BITS)] if packet.target else []
        elif (test := packet.value_test) and test.signal and test.condition:
            tests = [(test.signal, test.condition, test.compare_value, test.mask)]
        else:
            tests = [(handle, "EQ", 0, ALL_BITS) for handle in dict.fromkeys(packet.dep_signals)]
        needs = [self._need(gate, *test) for test in tests]  # type: ignore[arg-type]
        unmet = [need for need in needs if need is not None]
        # With its header gone a barrier may be AND or OR. OR claims less, unless it would have passed.
        any_of = packet.type in ("barrier_or", "barrier") and len(unmet) == len(needs) > 1
        if not any_of and (gate.ahead or any(need.producers for need in unmet)):
            unmet = [need for need in unmet if need.producers or need.value is not None]
        if packet.type == "barrier_or" and not needs:  # null dependencies never satisfy an OR
            any_of = True
        self.nodes += unmet
        if any_of:
            self.nodes.append(either := Node(unmet, quorum=1))
            gate.needs.append(either)
        else:
            gate.needs += unmet

    def _link_thread(self, waiter: Waiter) -> None:
        thread = waiter.thread
        if thread.idle:
            return
        if thread.wait:
            self._link_wait(waiter, thread.wait)
        elif thread.lock and thread.lock.owner in self.waiters:
            waiter.needs = [self.waiters[thread.lock.owner]]
        elif thread.full_ring and thread.full_ring in self._heads:
            waiter.needs = [self._heads[thread.full_ring]]
        elif waits_in_hip(thread):
            waiter.needs = list(self._tails.values())
        else:
            waiter.needs = [
                node for handle in thread.polled_signals for _, node in self._producers.get(handle, ())
            ]
        if waiter.needs:
            self.starts.append(waiter)

    def _link_wait(self, waiter: Waiter, wait: Wait) -> None:
        needs = [
            self._need(waiter, awaited.handle, awaited.condition, awaited.compare_value, ALL_BITS)
            for awaited in wait.signals
        ]
        unmet = [need for need in needs if need is not None]
        over = not unmet if wait.wait_all else len(unmet) < len(needs)
        if over and needs and wait.sleeping:
            self.woken.append(waiter)
        if not over and unmet:
            self.nodes += unmet
            waiter.needs = list(unmet)
            waiter.quorum = None if wait.wait_all else 1

    def _need(
        self, waiter: Node, handle: Address, condition: Condition | None, compare_value: int | None, mask: int
    ) -> Need | None:
        """None if the condition holds. An unknown condition is taken to be the usual one: done at zero."""
        value = self.value(handle)
        producers = self._producers.get(handle, [])
        need = Need(handle, value, None if compare_value is None else condition, compare_value or 0, waiter)
        if value is None:
            need.quorum = 1
        elif need.condition is None:
            need.quorum = max(min(value, len(producers)), 1) if value or producers else 0
        else:
            need.quorum = _completions(value, need.condition, need.compare_value, mask, len(producers))
        if not need.quorum:
            return None
        need.producers = [producer for producer, _ in producers]
        need.needs = [obstacle for _, obstacle in producers]
        others = [node for node in self._unseen if node is not waiter]
        others += self._unsubmitted if isinstance(waiter, Waiter) else []
        if need.orphan and others:
            need.needs, need.quorum, need.guessed = others, 1, True
        return need


def waits_in_hip(thread: Thread) -> bool:
    """In one of HIP's own loops, which wait for a command's status and leave no ROCr frame."""
    if thread.role != "application":
        return False
    if thread.hip_call:
        return any(word in thread.hip_call for word in _HIP_WAITS) or thread.syscall == "sched_yield"
    libraries = (frame.library or "" for frame in thread.frames)
    caller = next((library for library in libraries if not library.startswith(_SYSTEM_LIBRARIES)), "")
    return caller.startswith(_HIP_LIBRARY) and thread.syscall in (None, "sched_yield", "futex")


def _is_blocked_callback(thread: Thread) -> bool:
    """While the event thread is stuck in one handler, no other handler runs."""
    return thread.role == "runtime" and not thread.idle and bool(thread.lock or thread.wait)


def _unpublished(front: Front) -> Packet | None:
    """The slot at the read index, if it has no header and its body is not that of a packet under way."""
    slot = front.unwritten
    if slot is None or slot in front.running:
        return None
    packets = front.running + front.waiting
    if packets and packets[0] is slot:
        return slot if slot.type == "empty" else None
    # A stale body. Several in a row, or a waiting barrier after it, rather mean a read index that lags.
    follows = bool(front.running) and slot.index is not None and front.running[0].index == slot.index + 1
    return slot if follows and front.running[0].header_valid else None


def _starts_copy(packet: SdmaPacket, obstacle: Node | None) -> bool:
    """Whether the engine may stand here. With no read position known, each copy may be the one."""
    if obstacle is None:
        return packet.type in _DATA_MOVES or packet.completes or packet.satisfied is False
    return packet.state == "unknown" and packet.type in _DATA_MOVES and isinstance(obstacle, Copy)


def _poll_reference(poll: SdmaPacket) -> int:
    reference = poll.operands.get("reference")
    return int(reference, 16) if isinstance(reference, str) else reference or 0


def _completions(value: int, condition: Condition, compare_value: int, mask: int, pending: int) -> int:
    """How many completions, of -1 each, meet the condition; one more than `pending` if those cannot."""
    signed_mask = mask - (1 << 64) if mask >> 63 == 1 else mask
    counts: Sequence[int] = range(pending + 1)
    return next(
        (n for n in counts if holds((value - n) & signed_mask, condition, compare_value)), pending + 1
    )
