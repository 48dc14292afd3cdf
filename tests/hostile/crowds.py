"""Reports of processes far larger than real ones, each shaped to make some step of a diagnosis quadratic."""

from msgspec.structs import replace

from gpucore.model.base import Address
from gpucore.model.threads import LockWait, Signal, Thread
from tests.support.reports import dispatch, healthy, packet, queue, waiter


def handle(number):
    return Address(0x7E00_0000_0000 + 128 * number)


def process(queues=(), threads=(), values=()):
    signals = tuple(Signal(handle=handle(n), value=value, kind="user") for n, value in enumerate(values))
    return replace(healthy(), queues=tuple(queues), threads=tuple(threads), signals=signals)


def barrier(slot, needs, completes=None):
    signal = None if completes is None else handle(completes)
    return packet(slot, "barrier_and", dep_signals=(handle(needs),), satisfied=False, signal=signal)


def long_queue(number, packets):
    return queue(number, packets, slots=1 << 17)


def locked(tid, owner):
    lock = LockWait(kind="mutex", address=Address(0x5000_0000 + 64 * owner), owner=owner)
    return Thread(tid=tid, role="application", lock=lock)


def waiters(count):
    return [waiter(n + 1, handle(n)) for n in range(count)]


def producers(count):
    first = dispatch(0, signal=handle(0))
    return long_queue(0, [replace(first, slot=slot, index=slot) for slot in range(count)])


def deadlocked_queues(count):
    return process([queue(n, [barrier(0, n, n)]) for n in range(count)], waiters(count), [1] * count)


def cycle_of_queues(count):
    queues = [queue(n, [barrier(0, (n + 1) % count, n)]) for n in range(count)]
    return process(queues, waiters(count), [1] * count)


def cycle_of_locks(count):
    return process(threads=[locked(n + 1, (n + 1) % count + 1) for n in range(count)])


def deadlocks_in_one_queue(count):
    return process([long_queue(0, [barrier(n, n, n) for n in range(count)])], waiters(1), [1] * count)


def orphans(count):
    return process(threads=waiters(count), values=[1] * count)


def orphans_of_one_thread(count):
    first, *_ = threads = waiters(count)
    wait = replace(first.wait, signals=tuple(thread.wait.signals[0] for thread in threads))
    return process(threads=[replace(first, wait=wait)], values=[1] * count)


def stuck_kernels(count):
    queues = [queue(n, [dispatch(0, signal=handle(n))]) for n in range(count)]
    return process(queues, waiters(count), [1] * count)


def one_signal_of_many_packets(count):
    return process([producers(count)], [waiter(tid, handle(0)) for tid in (1, 2, 3)], [count])


def all_threads_wait_for_all_queues(count):
    syncing = [Thread(tid=n + 1, role="application", hip_call="hipDeviceSynchronize") for n in range(count)]
    return process([queue(n, [dispatch(0)]) for n in range(count)], syncing)


def all_barriers_wait_for_all_packets(count):
    barriers = long_queue(1, [barrier(slot, 0) for slot in range(count)])
    return process([producers(count), barriers], waiters(1), [count])


def all_orphans_may_be_up_to_all_callbacks(count):
    return process(threads=[replace(thread, role="runtime") for thread in waiters(count)], values=[1] * count)
