"""What is said of a dataset that is not there, and where a download's top is."""

import shlex
import shutil

import pytest
from PIL import Image

import sartorius_cassava_datasets as scd
from tests.helpers import CASSAVA, read_csv
from tests.toys import noise


@pytest.fixture
def folder(tmp_path):
    """Images, their table, the test images and the sample, all in one folder."""
    top = tmp_path / "my download"
    (top / "test").mkdir(parents=True)
    for number, name in enumerate([*"abcdef", "test/t0", "test/t1"]):
        Image.fromarray(noise(number)).save(top / f"{name}.png")
    (top / "train.csv").write_text("id,label\na,cat\nb,dog\nc,cat\nd,dog\ne,cat\nf,dog\n")
    return top


def create(top, data_dir):
    source = {"images": top, "table": top / "train.csv", "test": top / "test"}
    scd.create("mine", target=scd.Label("label"), data_dir=data_dir, num_folds=2, **source)


def suggested(run):
    return shlex.split(run.stderr.rpartition(": scd ")[2])


@pytest.mark.parametrize("name", ["mine/8px", "mine/8px_fold1:1.0.0"])
def test_the_suggested_build_of_a_created_dataset_runs_as_it_stands(name, folder, run_scd):
    create(folder, data_dir := folder.parent / "my data")
    verify = ("verify", name, "--data-dir", data_dir)
    assert run_scd(*suggested(run_scd(*verify))).code == 0
    assert run_scd(*verify).code == 0
    assert "Did you mean mine?" in run_scd("verify", "mien", "--data-dir", data_dir).stderr


def test_the_suggested_build_of_a_competition_lacks_only_the_download(
    dummy_data, run_scd, tmp_path
):
    verify = ("verify", f"{CASSAVA}/8px", "--data-dir", tmp_path)
    words = [dummy_data if word == "PATH" else word for word in suggested(run_scd(*verify))]
    assert run_scd(*words).code == 0
    assert run_scd(*verify).code == 0


@pytest.mark.parametrize("place", [".", ".."])
@pytest.mark.parametrize("zipped", [False, True])
def test_the_sample_is_found_among_the_images_or_beside_their_folder(place, zipped, folder):
    (folder / place / "sample_submission.csv").write_text("Id,Category\nt1,cat\nt0,cat\n")
    data_dir, out = folder.parent / "data", folder.parent / "out.csv"
    create(type(folder)(shutil.make_archive(folder, "zip", folder)) if zipped else folder, data_dir)
    scd.write_submission("mine", {"t0": "cat", "t1": "dog"}, out, data_dir=data_dir)
    assert read_csv(out) == [{"Id": "t1", "Category": "dog"}, {"Id": "t0", "Category": "cat"}]


@pytest.mark.parametrize("with_sample", [False, True])
def test_the_folder_that_holds_everything_serves_as_a_moved_source(with_sample, folder, tmp_path):
    if with_sample:
        (folder / "sample_submission.csv").write_text("Id,Category\nt1,cat\nt0,cat\n")
    create(folder, tmp_path / "data")
    moved = shutil.move(folder, tmp_path / "elsewhere" / folder.name)
    (result,) = scd.build("mine/8px", source=moved, data_dir=tmp_path / "data")
    assert result.manifest.counts == {"fold0": 3, "fold1": 3, "test": 2}
