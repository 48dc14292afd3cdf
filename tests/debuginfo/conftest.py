import shutil
import tarfile

import pytest

from tests.debuginfo import samples


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """The folder of the stored sample, which tests share and must not change."""
    folder = tmp_path_factory.mktemp("sample")
    with tarfile.open(samples.STORED) as archive:
        for member in archive:
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture
def root(tmp_path):
    """An empty sysroot."""
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def install(sample, tmp_path):
    """`install("stripped", "root/lib/x.so")` copies one of the sample's files to a place under tmp_path."""

    def install(name, place):
        target = tmp_path / place
        target.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(sample / name, target)

    return install


@pytest.fixture
def process(sample, root):
    """The stored core with its library, and no other file."""
    with samples.opened(sample / "core", samples.offering(root, sample / samples.LIBRARY)) as process:
        yield process


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache that starts empty."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/gpucore/debuginfo"
