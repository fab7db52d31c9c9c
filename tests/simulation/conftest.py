import pytest

from tests.simulation.simulation import only_crashes_logged


@pytest.fixture(autouse=True)
def _only_crashes_logged():
    with only_crashes_logged():
        yield
