import pytest

import sartorius_cassava_datasets as scd
from tests.helpers import SARTORIUS, read_csv, write_csv


def test_an_image_without_a_row_of_runs_is_refused_until_it_is_excluded(download, tmp_path):
    source = download(SARTORIUS)
    rows = read_csv(source / "train.csv")
    lost = rows[-1]["id"]
    write_csv(source / "train.csv", [row for row in rows if row["id"] != lost])
    options = {"source": source, "data_dir": tmp_path / "data", "num_folds": 2}
    with pytest.raises(scd.DataError, match=f"no row for the image '{lost}'.*--exclude"):
        scd.build(f"{SARTORIUS}/16px", **options)
    (result,) = scd.build(f"{SARTORIUS}/16px", exclude=[lost], **options)
    assert list(result.manifest.excluded) == [lost]
