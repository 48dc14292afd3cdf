import pytest

from tests.diagnosis.scenes import Scene


@pytest.fixture
def scene():
    return Scene()
