"""Faults, resets and crashes."""

import pytest

from tests.diagnosis.scenes import kernel

BUFFER, SIZE = 0x7E0000000000, 4 << 20
ELSEWHERE = BUFFER + (1 << 40)


@pytest.mark.parametrize(
    ("address", "pointer", "pattern"),
    [
        (0x3000, 0, "null"),
        (BUFFER + SIZE, BUFFER, "past_end"),
        (BUFFER + SIZE, BUFFER + SIZE, "past_end"),  # a pointer to the end is not a dangling one
        (BUFFER - 0x1000, BUFFER, "before_start"),
        (BUFFER - (4 << 31), BUFFER, "index_overflow"),
        (BUFFER + (2 << 32) - 0x1000, BUFFER, "index_overflow"),
        (ELSEWHERE + 0x5000, ELSEWHERE, "freed"),
        (BUFFER + SIZE + 0x2000, BUFFER + SIZE + 0x1000, "freed"),
        (ELSEWHERE, BUFFER, "unmapped"),
        (BUFFER + 0x1000, BUFFER, "no_access"),
    ],
)
def test_the_address_is_placed(scene, address, pointer, pattern):
    scene.allocate(BUFFER, SIZE)
    scene.queue(kernel(pointers=[pointer]))
    scene.fault(address)

    finding = scene.only()

    assert (finding.cause, finding.pattern, finding.address) == ("memory_fault", pattern, address)


def test_the_kernel_that_was_handed_the_buffer_is_the_suspect(scene):
    scene.allocate(BUFFER, SIZE)
    scene.queue(kernel("innocent", pointers=[scene.allocate(ELSEWHERE, SIZE)]))
    scene.queue(kernel("other_gpu", pointers=[BUFFER]), gpu=1)
    guilty = scene.queue(kernel("guilty", pointers=[BUFFER]))
    scene.fault(BUFFER + SIZE)

    assert [packet.ring for packet in scene.only().packets] == [guilty.ring]


def test_a_fault_in_the_runtimes_memory_points_at_the_node(scene):
    scene.allocate(BUFFER, SIZE, owner="runtime", use="AQL ring")
    scene.fault(BUFFER)

    assert scene.only().points_at == "node"


@pytest.mark.parametrize(
    ("signal", "origin", "causes"),
    [
        ("SIGSEGV", "fault", ["host_crash"]),
        (
            "SIGABRT",
            "self",
            ["host_crash", "unfinished_kernel"],
        ),  # a watchdog's abort leaves the hang to find
        ("SIGABRT", "outside", ["unfinished_kernel"]),
        ("SIGABRT", "unknown", ["unfinished_kernel"]),
    ],
)
def test_a_crash_with_work_in_flight(scene, signal, origin, causes):
    done = scene.signal()
    scene.queue(kernel(done=done))
    scene.waiter(done)
    scene.end(signal, origin)

    assert scene.causes() == causes


def test_a_queue_error_replaces_the_hang_behind_it_but_not_another(scene):
    first, second = scene.signal(), scene.signal()
    scene.queue(kernel(done=first), errors=("invalid_lds_size",))
    scene.queue(kernel(done=second))
    scene.waiter(first)
    scene.waiter(second)

    assert scene.causes() == ["queue_error", "unfinished_kernel"]
