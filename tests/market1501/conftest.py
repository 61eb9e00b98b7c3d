import pytest

from tests.market1501.helpers import write_market


@pytest.fixture
def root(tmp_path):
    return write_market(tmp_path / "data")
