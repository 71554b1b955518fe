import pytest

from sartorius_cassava_datasets.errors import Fault


@pytest.mark.parametrize("problem", ["it is blank", "it is blank."])
def test_a_fault_has_one_full_stop_before_its_remedy(problem):
    assert str(Fault("a.csv", problem, "Fill it.", 2)) == "a.csv, row 2: it is blank. Fill it."
