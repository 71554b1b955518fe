import pytest

from tests.evaluation.conftest import toy  # noqa: F401
from tests.reports.planted import plant_cassava, plant_sartorius


@pytest.fixture(scope="session")
def planted_leaves(tmp_path_factory, dummy_data):
    return plant_cassava(dummy_data, tmp_path_factory.mktemp("leaves"))


@pytest.fixture(scope="session")
def planted_cells(tmp_path_factory, dummy_data):
    return plant_sartorius(dummy_data, tmp_path_factory.mktemp("cells"))
