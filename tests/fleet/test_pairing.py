import pytest


def partners(fleet, **options):
    prefix = f"{fleet.folder}/"
    return {
        core.path.removeprefix(prefix): core.gpu_core and core.gpu_core.removeprefix(prefix)
        for core in fleet.scan(**options).cores
    }


@pytest.mark.parametrize(
    ("host", "gpu"),
    [("core", "gpucore.77"), ("app.dump", "app.dump.gpu"), ("x", "y"), ("systemd/core", "job/gpucore.77")],
)
def test_a_pair_is_one_core(fleet, host, gpu):
    fleet.add(host, pid=77)
    fleet.add_gpu_core(gpu, 77)
    fleet.add("bystander", pid=78)
    assert partners(fleet) == partners(fleet) == {host: gpu, "bystander": None}
    assert fleet.tasks == []
    assert partners(fleet, force=True) == {host: gpu, "bystander": None}
    assert sum(bucket.count for bucket in fleet.scan().buckets) == 2


def test_a_matching_name_is_not_enough(fleet):
    fleet.add("core.77", pid=77)
    fleet.add_gpu_core("gpucore.77", 5)
    assert partners(fleet) == {"core.77": None, "gpucore.77": None}
    assert set(fleet.statuses().values()) == {"unchanged"}


@pytest.mark.parametrize("gpu_first", [False, True])
def test_a_partner_that_arrives_later_joins_its_core(fleet, gpu_first):
    arrivals = [lambda: fleet.add("core", pid=77), lambda: fleet.add_gpu_core("gpucore.77", 77)]
    arrivals[gpu_first]()
    assert len(fleet.scan().cores) == 1
    arrivals[not gpu_first]()
    result = fleet.scan()
    assert [(core.status, core.gpu_core) for core in result.cores] == [
        ("analyzed", f"{fleet.folder}/gpucore.77")
    ]
    assert [bucket.count for bucket in result.buckets] == [1]


@pytest.mark.parametrize("deleted", ["core", "gpucore.77"])
def test_deleting_one_half_changes_nothing(fleet, deleted):
    fleet.add("core", pid=77)
    fleet.add_gpu_core("gpucore.77", 77)
    before = fleet.scan()
    (fleet.folder / deleted).unlink()
    after = fleet.scan()
    assert fleet.tasks == []
    assert [core.report for core in after.cores + after.elsewhere] == [before.cores[0].report]


def test_both_halves_wait_for_the_one_being_written(fleet):
    fleet.add_gpu_core("gpucore.77", 77)
    with fleet.add("core", pid=77).open("ab"):
        result = fleet.scan()
    assert (result.cores, len(result.skipped)) == ((), 2)
