import pytest

from tests.hostile import victims


@pytest.fixture(scope="session")
def victim_named(stored, tmp_path_factory):
    return victims.catalogue(stored, tmp_path_factory.mktemp("victims"))
