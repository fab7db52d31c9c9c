import pytest

from tests.simulation.simulation import single_threaded


@pytest.fixture(autouse=True)
def _single_threaded():
    with single_threaded():
        yield
