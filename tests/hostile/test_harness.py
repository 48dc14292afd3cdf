"""The fuzzer would be worthless if it missed a failure, or left its damage behind."""

import filecmp
import os
import signal

import pytest

from gpucore.model.base import Address
from tests.hostile import fuzz, trial
from tests.hostile.damage import Case, Cut, Patch, make_case
from tests.hostile.trial import limited


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda: {}[1], "KeyError"),
        (lambda: Address(1 << 60) in range(1 << 61), "ran out of time"),  # never returns to Python code
        (lambda: len(bytearray(1 << 30)), "MemoryError"),
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "Segmentation fault"),
    ],
)
def test_failures_are_noticed(work, words):
    outcome = limited(work, cpu_seconds=0.3)
    assert outcome.status == "failed"
    assert words in outcome.result


def test_damage_is_seeded_and_undone(victim_named, stored):
    victim, original = victim_named("sdma-orphan"), stored("sdma-orphan").core
    cases = [make_case(victim, seed) for seed in range(20)]
    assert cases == [make_case(victim, seed) for seed in range(20)]
    for case in (Case(victim.name, cut=Cut(0, 5000)), *(case for case in cases if not case.cut)):
        with victim.damaged(case):
            pass
    assert filecmp.cmp(victim.files[0], original, shallow=False)


def test_a_failing_case_is_kept_until_it_passes(victim_named, tmp_path, monkeypatch):
    victim = victim_named("sdma-orphan")
    with monkeypatch.context() as broken:
        broken.setattr(trial, "run_all", lambda *_: {}[1])
        fuzz.Campaign(tmp_path).run(victim, Case(victim.name, patches=(Patch(0, 0, b"\0"),)))
        fuzz.Campaign(tmp_path).replay([victim])
    assert len([*tmp_path.iterdir()]) == 1
    mended = fuzz.Campaign(tmp_path)
    mended.replay([victim])
    assert mended.counts["refused"] == 1
    assert not [*tmp_path.iterdir()]
