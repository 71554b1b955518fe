"""`predict(threshold=)` gives, as runs, what thresholding the whole array would."""

import numpy as np
import pytest
import tensorflow_datasets as tfds
import tifffile
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.geometry.block_resizing import Taps
from sartorius_cassava_datasets.geometry.run_masks import RunMask
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks import mask_stitching
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.mask_scoring import MaskScorer
from sartorius_cassava_datasets.tasks.run_cells import RunCells
from sartorius_cassava_datasets.tasks.scoring import ScoreSettings
from tests.creation.making import runs_text, write_rows
from tests.helpers import read_csv
from tests.toys import SIZE, build_config, build_toy

SLIDE = (150, 210)
TISSUE = np.s_[:96, 64:]
"""The rest is white glass, in whole tiles of 32."""


def smooth(seed, size):
    coarse = np.random.default_rng(seed).integers(0, 200, (6, 7, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BILINEAR))


def uneven(images):
    """Depends on the place in the tile, so that the blend and the flips matter."""
    ramp = np.linspace(0.7, 1, images.shape[2], dtype=np.float32)[:, None]
    return (1 - images) * ramp


def dark(images):
    return (images[..., :1] < 100 / 255).astype(np.float32)


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """Four slides whose mask is their dark red, and a test slide. Gives each id's mask."""
    root, masks = tmp_path_factory.mktemp("slides"), {}
    for number, name in enumerate(["train/a", "train/b", "train/c", "train/d", "test/t"]):
        pixels = np.full((*SLIDE, 3), 255, np.uint8)
        pixels[TISSUE] = smooth(number, SLIDE)[TISSUE]
        masks[name[-1]] = pixels[..., 0] < 100
        (root / name).parent.mkdir(exist_ok=True)
        with tifffile.TiffWriter(root / f"{name}.tiff") as file:
            file.write(pixels, tile=(32, 32), subifds=1)
            file.write(pixels[::2, ::2], tile=(32, 32), subfiletype=1)
    rows = [(key, runs_text(masks[key], "columns")) for key in "abcd"]
    write_rows(root / "train.csv", ["id", "encoding"], rows)
    write_rows(root / "sample_submission.csv", ["id", "predicted"], [("t", "")])
    scd.create(
        "stitched",
        images=root / "train",
        test=root / "test",
        table=root / "train.csv",
        target=scd.Runs("encoding", "columns"),
        pixel_size=1.0,
        min_tissue=0.001,
        resolutions=["1um_tile32", "2.3um_tile32", "max64px"],
        num_folds=2,
        near_duplicates=False,
        data_dir=root / "data",
    )
    return root, masks


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("1um_tile32", {"overlap": 0}),
        ("2.3um_tile32", {"tta": "flips"}),
        ("2.3um_tile32", {"overlap": 0.6, "preprocess": scd.Preprocess(image_size=16)}),
        ("max64px", {}),
    ],
)
def test_runs_equal_the_thresholded_array(slides, config, options, monkeypatch):
    monkeypatch.setattr(mask_stitching, "_BLOCK", 40)
    root, _ = slides
    arguments = (lambda images: uneven(images)[..., :1], f"stitched/{config}", "test")
    ((_, whole),) = scd.predict(*arguments, data_dir=root / "data", **options)
    ((_, runs),) = scd.predict(*arguments, data_dir=root / "data", threshold=0.45, **options)
    assert 0.05 < (whole > 0.45).mean() < 0.5
    np.testing.assert_array_equal(np.asarray(runs), whole > 0.45)


def test_a_slide_is_scored_submitted_and_read_in_place(slides, tmp_path):
    (root, masks), name = slides, "stitched/1um_tile32_fold0"
    data = {"data_dir": root / "data"}
    pairs = dict(scd.predict(dark, name, threshold=0.5, **data))
    assert scd.score(name, pairs, **data).score == 1
    scd.write_submission(name, pairs, tmp_path / "folds.csv", split="validation", **data)
    assert scd.compare(name, pairs, tmp_path / "folds.csv", **data).difference == 0
    hidden = scd.predict(dark, name, source=root, threshold=0.5, **data)
    scd.write_submission(name, hidden, tmp_path / "test.csv", source=root, **data)
    expected = {"id": "t", "predicted": runs_text(masks["t"], "columns")}
    assert read_csv(tmp_path / "test.csv") == [expected]


def test_left_out_tiles_are_background_and_never_shown_alone(slides):
    shown = []

    def everywhere(images):
        shown.extend(image.min() for image in images)
        return np.ones_like(images[..., :1])

    options = {"data_dir": slides[0] / "data", "threshold": 0.5, "batch_size": 1}
    ((_, runs),) = scd.predict(everywhere, "stitched/1um_tile32", "test", **options)
    expected = np.zeros(SLIDE, np.uint8)
    expected[TISSUE] = 1
    np.testing.assert_array_equal(np.asarray(runs)[..., 0], expected)
    assert max(shown) < 1


def test_scores_are_pooled_over_the_tissue(slides):
    def share_of_glass(images):
        return (images == 1).all(axis=3).mean(axis=(1, 2))

    options = {"data_dir": slides[0] / "data"}
    ((_, pooled),) = scd.predict(share_of_glass, "stitched/1um_tile32", "test", **options)
    assert pooled < 0.1  # Over half of the slide is glass.


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda images: dark(images) * np.nan, "'t.*NaN"),
        (lambda images: dark(images) * 9 - 4, "sigmoid"),
        (lambda images: images, r"not \(height, width, 1\)"),
        (lambda images: images[:, 0, 0], "not a mask's"),
    ],
)
def test_outputs_that_are_no_probabilities_are_refused(slides, model, message):
    options = {"data_dir": slides[0] / "data", "threshold": 0.5}
    with pytest.raises(scd.DataError, match=message):
        list(scd.predict(model, "stitched/1um_tile32", "test", **options))


@pytest.mark.parametrize("feature", ["mask", "class_map"])
def test_classes_of_ordinary_images_score_as_their_arrays(tmp_path, feature):
    ids = [smooth(seed, SIZE)[..., :1] // 70 for seed in range(5)]
    masks = [own if feature == "class_map" else np.uint8(own == [0, 1, 2]) for own in ids]
    declared = {feature: tfds.features.Image(shape=(None, None, masks[0].shape[2]))}
    name = build_toy(tmp_path, declared, [{feature: mask} for mask in masks], test=1)
    tiled, data = build_config(name, "original_tile8", tmp_path), {"data_dir": tmp_path}
    threshold = [0.3, 0.5, 0.6] if feature == "mask" else 0.5
    runs = dict(scd.predict(uneven, f"{tiled}_fold0", threshold=threshold, **data))
    arrays = dict(scd.predict(uneven, f"{tiled}_fold0", **data))
    for key, whole in arrays.items():
        expected = whole > threshold if feature == "mask" else whole.argmax(axis=2)[..., None]
        np.testing.assert_array_equal(np.asarray(runs[key]), expected)
    of_arrays = scd.score(f"{tiled}_fold0", arrays, threshold=threshold, **data).score
    assert scd.score(f"{tiled}_fold0", runs, **data).score == of_arrays > 0


@pytest.mark.parametrize(
    ("old", "new"), [((7, 9), (31, 20)), ((40, 33), (9, 33)), ((1, 5), (4, 2))]
)
def test_blocks_are_resized_as_pillow_resizes_the_whole(old, new):
    values = np.random.default_rng(0).random(old, np.float32)
    rows, columns = (taps[1:] for taps in map(Taps.bilinear, old, new))
    block = rows.apply(columns.apply(values[rows.span, columns.span, None], 1), 0)
    whole = np.asarray(Image.fromarray(values).resize(new[::-1], Image.Resampling.BILINEAR))
    np.testing.assert_allclose(block[..., 0], whole[1:, 1:], rtol=2e-7)


def test_a_mask_past_two_to_the_31_is_scored_on_its_runs_alone():
    size, half = (50_000, 60_000), np.array([0.5])
    scorer = MaskScorer("runs", "F", Classes(["0"]), cells=RunCells())
    truth = scorer.truth({"runs": rle.parse("1 3000000000", 3 * 10**9), "original_size": size})
    guess = scorer.join([(0, scorer.parse("2000000001 1000000000", size))], size, half)
    assert scorer.metric("dice").measure(truth, guess) == 0.5
    assert scorer.texts(guess) == [(0, "2000000001 1000000000")]
    with pytest.raises(scd.UsageError, match="Choose 'dice'"):
        scorer.metric(scd.mean_dice).measure(truth, guess)
    with pytest.raises(scd.UsageError, match=r"best_threshold needs.*threshold=t"):
        scorer.using(ScoreSettings(is_sweep=True)).accept(np.zeros((5, 6)), size, half)
    with pytest.raises(ValueError, match="those of 6 x 5 pixels"):
        scorer.accept(RunMask.empty((5, 6)), size, half)


def test_a_mask_too_large_for_an_array_asks_for_a_threshold(slides, monkeypatch):
    monkeypatch.setattr("sartorius_cassava_datasets.tasks.array_outputs.MAX_PIXELS", 1000)
    with pytest.raises(scd.UsageError, match=r"210 x 150 pixels.*threshold=0\.5"):
        list(scd.predict(dark, "stitched/max64px", "test", data_dir=slides[0] / "data"))


def test_noise_is_refused_before_its_runs_fill_the_memory(slides, monkeypatch):
    monkeypatch.setattr(mask_stitching, "MAX_PIXELS", 1000)
    monkeypatch.setattr(mask_stitching, "MOST_RUNS", 50)
    options = {"data_dir": slides[0] / "data", "threshold": 0.5}
    with pytest.raises(scd.DataError, match="over 50 runs"):
        list(scd.predict(dark, "stitched/1um_tile32", "test", **options))


def test_a_class_map_with_void_is_the_same_truth_as_runs():
    ids = smooth(0, SIZE)[..., :1] // 70
    ids[:2] = 255
    scorer = MaskScorer("map", "F", Classes(["a", "b"]), [1, 2], void=255, cells=RunCells())
    truth = scorer.truth({"map": RunMask.of(ids), "original_size": SIZE})
    texts = [rle.to_text(runs) for runs in (*truth.runs, truth.void)]
    assert texts == [runs_text(ids[..., 0] == value, "columns") for value in (1, 2, 255)]


def test_a_small_output_is_resized_to_a_large_image_in_blocks(monkeypatch):
    scorer = MaskScorer("runs", "C", Classes(["0"]), cells=RunCells())
    output, size = smooth(0, (9, 11))[..., 0] / np.float32(200), (600, 70)
    whole = scorer.accept(output, size, np.array([0.5]))
    monkeypatch.setattr("sartorius_cassava_datasets.tasks.mask_scoring.MAX_PIXELS", 1000)
    np.testing.assert_equal(scorer.accept(output, size, np.array([0.5])).runs, whole.runs)
