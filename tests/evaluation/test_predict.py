"""A perfect model reads the mask out of the red channel, so any loss is the geometry's."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.geometry.placement import overlapping_windows
from sartorius_cassava_datasets.tasks import array_outputs as outputs
from tests.helpers import read_csv, write_csv
from tests.pipeline.batches import rows, stored

PIXEL_SIZES = (0.229, 0.4945, 0.5, 0.7562, 6.263)
CASSAVA = "cassava_leaf_disease/64px_fold0"


def perfect(images):
    return images[..., :1]


def dice(truth, output):
    predicted = output[..., 0] > 0.5
    return 2 * (truth & predicted).sum() / (truth.sum() + predicted.sum())


def blobs(random, size):
    coarse = Image.fromarray(random.permutation(20).reshape(4, 5).astype(np.uint8) * 13)
    return np.asarray(coarse.resize(size[::-1], Image.Resampling.BICUBIC)) > 128


def write_test_set(folder, masks, pixel_sizes=PIXEL_SIZES):
    """A download of HuBMAP with no training files. Gives each id's mask."""
    (folder / "test_images").mkdir()
    table = []
    for number, (mask, pixel_size) in enumerate(zip(masks, itertools.cycle(pixel_sizes))):
        red = Image.fromarray(mask).convert("L")
        Image.merge("RGB", (red, red.point(lambda _: 99), red)).save(
            folder / f"test_images/{number + 1}.tiff"
        )
        table.append({"id": number + 1, "organ": "lung", "data_source": "Hubmap"})
        table[-1] |= {"img_height": mask.shape[0], "img_width": mask.shape[1]}
        table[-1] |= {"pixel_size": pixel_size, "tissue_thickness": 4}
    write_csv(folder / "test.csv", table)
    return {str(number + 1): mask for number, mask in enumerate(masks)}


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("hidden"), np.random.default_rng(0)
    sizes = [(4500, 1300), (700, 1023), (901, 512), (333, 640), (160, 187)]
    return folder, write_test_set(folder, [blobs(random, size) for size in sizes])


@pytest.mark.parametrize(
    ("config", "fields", "tta"),
    [
        ("256px", {}, "none"),
        ("original", {"image_size": (192, 256)}, "dihedral"),
        ("max300px", {"fit": "pad"}, "flips"),
        ("3.2um", {"fit": "pad", "image_size": 256}, "dihedral"),
        ("1.6um_tile256", {}, "dihedral"),
        ("original_tile512", {"image_size": 128}, "none"),
    ],
    ids=str,
)
def test_a_perfect_model_scores_on_a_test_set_that_was_never_built(
    hidden, tmp_path, config, fields, tta
):
    (source, masks), shapes = hidden, set()

    def model(images):
        shapes.add((images.shape, images.dtype))
        return perfect(images)

    options, name = scd.Preprocess(**fields), f"hubmap_organs/{config}_fold0"
    pairs = scd.predict(model, name, source=source, preprocess=options, tta=tta, data_dir=tmp_path)
    assert not shapes
    scores = [(key, dice(masks[key], output)) for key, output in pairs]
    assert [key for key, _ in scores] == list(masks) and min(s for _, s in scores) >= 0.96
    assert len(shapes) == 1 and not any(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(10))
def test_masks_of_random_sizes_come_back_in_place_and_a_shift_would_show(seed, tmp_path):
    random = np.random.default_rng(seed)
    sizes = random.integers(9, 60, (5, 2))
    # Squares of two pixels: a shift of one costs a quarter of the score.
    masks = [(random.random((30, 30)) < 0.5).repeat(2, 0).repeat(2, 1)[:h, :w] for h, w in sizes]
    masks = write_test_set(tmp_path, masks, random.uniform(1, 2, 5))
    height, width, tile = random.integers(70, 130, 3).tolist()
    config, fields = [
        (f"{height}x{width}px", {}),
        ("original", {"fit": "pad", "image_size": (height, width)}),
        (f"original_tile{tile // 5}", {}),
        (f"0.7um_tile{tile // 2}", {"image_size": (height, width)}),
        (f"0.7um_tile{tile // 2}", {"image_size": (height, width), "fit": "pad"}),
    ][seed % 5]
    pairs = scd.predict(
        perfect,
        f"hubmap_organs/{config}",
        source=tmp_path,
        preprocess=scd.Preprocess(**fields),
        batch_size=int(random.integers(1, 9)),
        tta=["dihedral", "none", "flips"][seed % 3],
        data_dir=tmp_path / "nothing",
    )
    outputs = dict(pairs)
    assert outputs.keys() == masks.keys()
    for key, output in outputs.items():
        assert output.shape == (*masks[key].shape, 1) and dice(masks[key], output) >= 0.96
        for shift, axis in itertools.product((1, -1), (0, 1)):
            assert dice(masks[key], np.roll(output, shift, axis)) < 0.96


def test_tiles_overlap_and_their_weights_add_up_to_one():
    for height, width, side in np.random.default_rng(0).integers(1, 50, (100, 3)).tolist():
        total = np.zeros((height, width))
        for window, *weights in overlapping_windows((height, width), side):
            assert window[2:] == (min(side, height), min(side, width))
            total[window.slices] += np.outer(*weights)
        np.testing.assert_allclose(total, 1, rtol=1e-5)


def test_tiles_that_disagree_leave_no_seam(tmp_path):
    write_test_set(tmp_path, [np.zeros((64, 300), bool)])
    name, arguments = "hubmap_organs/original_tile64", {"source": tmp_path, "data_dir": tmp_path}
    levels = np.arange(8.0) % 2
    [(_, output)] = scd.predict(lambda x: x[..., 0] + levels[:, None, None], name, **arguments)
    assert np.ptp(output) > 0.99 and np.abs(np.diff(output, axis=1)).max() < 0.15
    [(_, scores)] = scd.predict(lambda x: np.stack([levels, 1 - levels], 1), name, **arguments)
    [(_, certain)] = scd.predict(lambda x: x[..., 0] + 1, name, **arguments)
    assert (certain == 1).all()
    assert scores.sum() == pytest.approx(1) and 0.4 < scores[0] < 0.6


def channels_first(example, seed):
    shift = tf.cast(example["original_size"][0] + 0 * example["label"], tf.float32) / 100
    return {**example, "image": tf.transpose(example["image"] + shift, [2, 0, 1])}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (CASSAVA, scd.Preprocess(scaling="none")),
        (CASSAVA, scd.Preprocess(24, "imagenet", central_crop=0.8, eval_hook=channels_first)),
        ("hubmap_organs/original_fold0", scd.Preprocess(fit="pad", dtype="bfloat16")),
        ("sartorius_cells/original_fold0", scd.Preprocess(rgb=True, crop_size=16)),
    ],
)
def test_the_model_sees_what_evaluation_gives_with_or_without_a_source(
    prepare, dummy_data, name, options
):
    arguments = {"preprocess": options, "batch_size": 4, "data_dir": prepare(name)}
    for split, source in [("validation", None), ("test", dummy_data)]:
        expected = rows(scd.eval_dataset(name, split=split, **arguments))
        ids = [row.image_id for row in scd.open_prepared(name, arguments["data_dir"]).rows(split)]
        seen = dict(scd.predict(lambda x: x.reshape(4, -1), name, source=source, **arguments))
        assert sorted(seen) == sorted(ids)
        for key, row in zip(ids, expected, strict=True):
            np.testing.assert_allclose(seen[key], row["image"].ravel().astype("f4"), atol=1e-6)


def test_each_tta_averages_its_own_orientations(prepare):
    def corners(tta):
        pairs = scd.predict(lambda x: x[:, 0, 9], CASSAVA, tta=tta, data_dir=prepare(CASSAVA))
        return next(pairs)[1]

    dataset = scd.eval_dataset(CASSAVA, batch_size=1, data_dir=prepare(CASSAVA))
    image = rows(dataset, 1)[0]["image"]
    flips = [image, image[::-1], image[:, ::-1], image[::-1, ::-1]]
    for tta, views in {"flips": flips, "dihedral": flips + list(map(np.rot90, flips))}.items():
        np.testing.assert_allclose(corners(tta), np.mean([v[0, 9] for v in views], 0), rtol=1e-5)


def test_ids_and_coarse_outputs_come_back_at_the_original_size(tmp_path):
    [mask] = write_test_set(tmp_path, [blobs(np.random.default_rng(1), (90, 140))]).values()
    name, arguments = "hubmap_organs/max256px", {"source": tmp_path, "data_dir": tmp_path}
    arguments["preprocess"] = scd.Preprocess(fit="pad")
    [(_, ids)] = scd.predict(lambda x: 700 * (x[..., 0] > 0.5), name, **arguments)
    np.testing.assert_array_equal(ids[..., 0], 700 * mask)
    [(_, coarse)] = scd.predict(lambda x: tf.nn.avg_pool2d(x, 4, 4, "SAME"), name, **arguments)
    assert coarse.shape == (90, 140, 3) and dice(mask, coarse) > 0.96


def test_only_the_image_that_is_asked_for_is_joined(prepare, monkeypatch):
    calls, join = [], outputs.OneArray.join
    monkeypatch.setattr(outputs.OneArray, "join", lambda *values: calls.append(1) or join(*values))
    name = "hubmap_organs/original_tile32_fold0"
    pairs = scd.predict(perfect, name, data_dir=prepare(name))
    first = next(pairs)
    assert len(calls) == 1
    sizes = {
        r.image_id: (r.height, r.width)
        for r in scd.open_prepared(name, prepare(name)).rows("validation")
    }
    assert [(key, output.shape[:2]) for key, output in [first, *pairs]] == list(sizes.items())


def test_test_images_never_decide_the_input_size_in_silence(dummy_data, tmp_path):
    arguments = {"source": dummy_data, "data_dir": tmp_path}
    with pytest.raises(scd.UsageError, match=r"not prepared.*image_size"):
        scd.predict(perfect, "hubmap_organs/original", **arguments)
    with pytest.warns(scd.DataWarning, match="the test images' own"):
        scd.predict(perfect, "sartorius_cells/original", **arguments)


def test_a_prepared_test_split_that_differs_from_the_download_is_refused(download, tmp_path):
    source, data_dir = download("cassava_leaf_disease"), tmp_path / "data"
    scd.build(CASSAVA, source=source, data_dir=data_dir)
    (data_dir / "downloads/manual").mkdir(parents=True)
    source = source.rename(data_dir / "downloads/manual" / source.name)
    assert len(list(scd.predict(lambda x: x[:, 0, 0], CASSAVA, "test", data_dir=data_dir))) == 3
    Image.new("RGB", (20, 20)).save(next((source / "test_images").iterdir()))
    with pytest.raises(scd.DataError, match="source"):
        scd.predict(perfect, CASSAVA, "test", data_dir=data_dir)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("model.keras", {}, "must be callable"),
        (
            perfect,
            {"preprocess": scd.Preprocess(hook=channels_first), "transform": dict},
            "one of the two",
        ),
        (perfect, {"tta": True}, "tta must be one of"),
        (perfect, {"split": "validation", "source": "."}, "gives the test images"),
        (lambda x: {"out": x}, {}, "one array, not dict"),
        (lambda x: [np.ones((2, 2))] * 2, {"batch_size": 2}, "one array, not list"),
        (lambda x: [x, np.ones((8, 3))], {}, "one array, not list"),
        (lambda x: x[0, 0], {}, "one output for each of the 8"),
        (lambda x: x[:, :9], {}, "the images' proportions"),
        (lambda x: np.ones(8, int), {"tta": "flips"}, "cannot be averaged"),
        (perfect, {"preprocess": scd.Preprocess(central_crop=0.5)}, "central_crop"),
    ],
)
def test_a_wrong_call_or_output_is_refused_with_its_remedy(prepare, model, arguments, message):
    with pytest.raises(scd.UsageError, match=message):
        next(scd.predict(model, CASSAVA, data_dir=prepare(CASSAVA), **arguments))


@pytest.mark.parametrize("channels", [1, 3])
def test_channels_may_come_first(prepare, channels):
    def outputs_of(model):
        return dict(scd.predict(model, CASSAVA, data_dir=prepare(CASSAVA)))

    first = outputs_of(lambda x: x[..., :channels].transpose(0, 3, 1, 2))
    np.testing.assert_equal(first, outputs_of(lambda x: x[..., :channels]))


def test_a_tensor_may_be_bfloat16_and_need_a_gradient():
    torch = pytest.importorskip("torch")
    scores = torch.tensor([[0.25, 0.75]], dtype=torch.bfloat16, requires_grad=True)
    assert outputs.checked(scores, 1, (8, 8)).tolist() == [[0.25, 0.75]]


def test_a_module_runs_as_it_is_and_gets_its_modes_back(prepare):
    torch = pytest.importorskip("torch")
    layers = [torch.nn.Conv2d(3, 4, 1), torch.nn.BatchNorm2d(4), torch.nn.Dropout(0.9)]
    model = torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()).double()
    layers[1].eval()
    tracked = []
    model.register_forward_hook(lambda _, images, out: tracked.append(out.requires_grad))
    arguments = {"batch_size": 8, "data_dir": prepare(CASSAVA), "channels_first": True}
    pairs = scd.predict(model, CASSAVA, **arguments)
    first = next(pairs)[1]
    assert [model.training, *(layer.training for layer in layers)] == [True, True, False, True]
    assert tracked == [False]
    images = torch.from_numpy(scd.eval_loader(CASSAVA, **arguments).batch(0)["image"])
    np.testing.assert_allclose(first, model.eval()(images.double())[0].detach(), atol=1e-6)
    with pytest.raises(RuntimeError, match="channels_first=True"):
        next(scd.predict(model.train(), CASSAVA, data_dir=prepare(CASSAVA)))
    assert model.training


def test_a_transform_may_change_values_and_resize_but_not_move_a_mask(tmp_path):
    albumentations = pytest.importorskip("albumentations")
    [mask] = write_test_set(tmp_path, [blobs(np.random.default_rng(1), (90, 140))]).values()
    shapes = set()

    def output(*steps):
        [(_, output)] = scd.predict(
            lambda images: shapes.add(images.shape) or images[:, :1],
            "hubmap_organs/128px",
            source=tmp_path,
            data_dir=tmp_path,
            tta="dihedral",
            channels_first=True,
            transform=albumentations.Compose(list(steps)),
        )
        return output

    assert dice(~mask, output(albumentations.InvertImg(p=1), albumentations.Resize(64, 96))) > 0.96
    assert shapes == {(8, 3, 64, 96)}
    for step in (albumentations.HorizontalFlip(p=1), albumentations.PadIfNeeded(140, 140)):
        with pytest.raises(scd.UsageError, match=r"moved the pixels of image '1'.*fit='pad'"):
            output(step)


def test_folds_are_gathered_scored_and_submitted_as_the_docs_show(prepare, dummy_data, tmp_path):
    base = "hubmap_organs/original_tile64"
    place = {"data_dir": prepare(base)}

    def everything(images):
        return np.ones(images.shape[:3], np.float32)

    pairs = (p for k in range(5) for p in scd.predict(everything, f"{base}_fold{k}", **place))
    examples = stored("hubmap_organs/original", prepare("hubmap_organs/original")).values()
    shares = np.array([example["mask"].mean() for example in examples if example["fold"] >= 0])
    assert scd.score(base, pairs, **place).score == pytest.approx(
        np.mean(2 * shares / (1 + shares))
    )

    place = {"source": dummy_data, "data_dir": tmp_path / "nothing"}
    scd.write_submission(base, scd.predict(everything, base, **place), tmp_path / "s.csv", **place)
    tests = read_csv(dummy_data / "hubmap-organ-segmentation/test.csv")
    assert {row["id"]: row["rle"] for row in read_csv(tmp_path / "s.csv")} == {
        row["id"]: f"1 {int(row['img_height']) * int(row['img_width'])}" for row in tests
    }
