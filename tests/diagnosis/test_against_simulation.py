"""Random queues, diagnosed and also simply run to see which waits ever end."""

import random

import pytest

from tests.diagnosis.scenes import Scene, barrier, kernel

BLOCKAGES = {"deadlock", "orphan_signal"}


def random_scene(rng):
    """Every signal has just as many producers as its value, or too few, so none goes below zero."""
    scene = Scene()
    signals = [scene.signal(rng.choice([0, 1, 1, 1, 2])) for _ in range(rng.randint(2, 6))]
    work = [kernel(done=s) for s in signals for _ in range(scene.values[s]) if rng.random() < 0.95]
    for _ in range(rng.randint(1, 4)):
        deps = rng.sample(signals, rng.randint(1, 2))
        work.append(barrier(*deps, kind=rng.choice(["barrier_and", "barrier_or"])))
    rng.shuffle(work)
    count = rng.randint(1, 4)
    for number in range(count):
        scene.queue(*work[number::count])
    return scene


def left_after_running(scene):
    """The packet at which each queue stops for good, if it does."""
    values = dict(scene.values)
    queues = [list(queue.packets) for queue in scene.queues]
    for _ in range(sum(map(len, queues))):
        for packets in filter(None, queues):
            met = [values[handle] == 0 for handle in packets[0].dep_signals]
            passes = any(met) if packets[0].type == "barrier_or" else all(met)
            if passes and (done := packets.pop(0).completion_signal):
                values[done] -= 1
    return [packets[0] for packets in queues if packets], values


@pytest.mark.parametrize("seed", range(10))
def test_a_blockage_is_reported_only_where_running_stops(seed):
    rng = random.Random(seed)
    blocked = 0
    for _ in range(100):
        scene = random_scene(rng)
        stops, values = left_after_running(scene)
        findings = [finding for finding in scene.report().findings if finding.cause in BLOCKAGES]

        blocked += bool(findings)
        assert stops or not findings
        assert all(values[handle] for finding in findings for handle in finding.signals)
        if all(not queue.packets or queue.packets[0].satisfied is False for queue in scene.queues) and stops:
            assert findings  # nothing at all can run
    assert blocked
