"""A task from outside the package, held against the bright dots in its own pictures."""

import subprocess
import sys

import numpy as np
import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import tasks
from sartorius_cassava_datasets.pictures.example_sheet import read_sample
from sartorius_cassava_datasets.tasks import schema
from tests.helpers import IMPORT_TENSORFLOW


@pytest.fixture(scope="module")
def faces(keypoints, tmp_path_factory):
    """The data folder, and each image's points."""
    folder = tmp_path_factory.mktemp("faces")
    places = keypoints.draw_faces(folder / "source", count=10)
    for config in ("48x96px", "original_tile64"):
        keypoints.Faces(
            data_dir=folder, config=config, source=folder / "source"
        ).download_and_prepare()
    return folder, places


def dots(image):
    """The centre of each channel's dot; NaN where it is absent or touches the edge."""
    centres = np.full((3, 2), np.nan)
    for channel in range(3):
        bright = np.argwhere(image[..., channel] > 150)
        if len(bright) and bright.min() > 0 and (bright.max(0) + 1 < image.shape[:2]).all():
            centres[channel] = bright.mean(0) + 0.5
    return centres


def test_stored_points_lie_on_the_dots_of_a_resized_image(faces):
    folder, places = faces
    for example in scd.data_source("faces/48x96px", split="all", data_dir=folder):
        np.testing.assert_allclose(
            example["keypoints"] * (48, 96), dots(example["image"]), atol=0.6
        )
        np.testing.assert_allclose(
            example["keypoints"] * (96, 128), places[example["image_id"].decode()], atol=1e-3
        )


@pytest.mark.parametrize("make", [scd.train_dataset, scd.train_loader])
@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("48x96px", {"flips": "horizontal"}),
        ("48x96px", {"flips": "both", "quarter_turns": True, "image_size": 80, "crop_size": 72}),
        ("48x96px", {"flips": "both", "image_size": 96, "fit": "pad", "scale_jitter": 0.2}),
    ],
)
def test_points_follow_the_image_and_a_mirror_swaps_the_eyes(faces, config, options, make):
    preprocess = scd.Preprocess(scaling="none", **options)
    batches = make(f"faces/{config}_fold0", batch_size=32, preprocess=preprocess, data_dir=faces[0])
    batch = {key: np.asarray(values) for key, values in next(iter(batches)).items()}
    mirrors = set()
    for image, points in zip(batch["image"], batch["keypoints"], strict=True):
        red, green, blue = dots(image)
        if np.isnan([red, green, blue]).any():
            continue
        # Only in a mirror does the way from red over green to blue run anticlockwise.
        across, down = green - red, blue - red
        is_mirrored = across[1] * down[0] < across[0] * down[1]
        mirrors.add(is_mirrored)
        np.testing.assert_allclose(
            points, [green, red, blue] if is_mirrored else [red, green, blue], atol=0.9
        )
    assert mirrors == {True, False}


def test_a_tile_has_its_own_coordinates_and_is_scored_as_a_whole(faces):
    folder, places = faces
    name, preprocess = "faces/original_tile64", scd.Preprocess(scaling="none")
    batches = scd.eval_dataset(
        name, split="all", batch_size=40, preprocess=preprocess, data_dir=folder
    )
    batch = next(batches.as_numpy_iterator())
    centres = np.array([dots(image) for image in batch["image"]])
    shown = ~np.isnan(centres)
    assert shown.sum() > 30
    np.testing.assert_allclose(batch["keypoints"][shown], centres[shown], atol=1e-3)
    shifted = {key: np.add(points, (3, 4)) for key, points in places.items()}
    assert scd.score(name, shifted, data_dir=folder).score == pytest.approx(5, abs=1e-3)


def test_a_task_without_numpy_batches_is_refused_by_the_loader_alone(faces, keypoints, monkeypatch):
    members = {"NAME": "keypoints", "batch": keypoints.Keypoints.batch}
    monkeypatch.setitem(schema._BUILDERS_TASKS, "faces", [type("Old", (tasks.Batched,), members)])
    arguments = {"name": "faces/48x96px_fold0", "batch_size": 2, "data_dir": faces[0]}
    assert scd.eval_dataset(**arguments).element_spec["keypoints"].shape == (2, 3, 2)
    with pytest.raises(scd.UsageError, match=r"loader.*'keypoints'.*scd\.tasks\.Loaded"):
        scd.eval_loader(**arguments)


def test_each_point_is_drawn_on_its_dot(faces):
    prepared = scd.open_prepared("faces/48x96px", faces[0])
    ids = read_sample(prepared, 0, 96).labels
    drawn = [np.argwhere(ids == number).mean(0) + 0.5 for number in (1, 2, 3)]
    np.testing.assert_allclose(drawn, dots(prepared.read(0)["image"]), atol=1)


def test_without_its_class_the_data_loads_and_commands_name_the_import(faces):
    program = """
import sys, pytest, tensorflow_datasets as tfds, sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import pictures, reports
name, where = "faces/48x96px", {"data_dir": sys.argv[1]}
assert scd.data_source(name + "_fold0", split="train", **where)[0]["keypoints"].shape == (3, 2)
assert next(iter(tfds.load(name, split="fold0", **where)))["keypoints"].shape == (3, 2)
assert len(scd.to_frame(name, **where)) == 10 and scd.croissant(name, **where)
scd.verify(name, **where)
for command in (
    lambda: scd.score(name, {}, **where),
    lambda: scd.diff(name, name, **where),
    lambda: scd.eval_dataset(name, split="fold0", batch_size=2, **where),
    lambda: pictures.draw_examples(scd.open_prepared(name, **where)),
    lambda: reports.report(scd.open_prepared(name, **where)),
):
    with pytest.raises(scd.UsageError, match="'keypoints' is defined in keypoints.py.*--imports"):
        command()
"""
    subprocess.run([sys.executable, "-c", IMPORT_TENSORFLOW + program, faces[0]], check=True)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (int, "not a subclass of scd.Task"),
        (type("Mine", (scd.Task,), {"NAME": "label"}), "as another task is"),
        (type("Mine", (tasks.Batched, tasks.Scored), {"NAME": "mine"}), "lacks batch and scorer"),
    ],
)
def test_a_faulty_task_is_refused_where_it_is_listed(task, message):
    with pytest.raises(scd.UsageError, match=message):

        class Faulty(scd.ImageBuilder, skip_registration=True):
            TASKS = (task,)
