"""`predict` with tabular inputs, several targets and several models."""

import collections

import numpy as np
import pytest
from PIL import Image

import sartorius_cassava_datasets as scd

NAME = "leaves/original_tile8_fold0"
INPUTS = scd.Preprocess(inputs=("age", "site"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaves")
    for split, count in (("train", 12), ("test", 2)):
        (folder / split).mkdir()
        lines = ["image_id,age,site" + (",root,vowel" if split == "train" else "")]
        for number in range(count):
            random = np.random.default_rng([number, count])
            pixels = random.integers(256, size=(8, 14, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / split / f"{split}{number}.png")
            labels = f",r{number % 3},v{number % 2}" if split == "train" else ""
            lines.append(f"{split}{number},{20 + number // 4},{'ab'[number % 5 % 2]}{labels}")
        (folder / f"{split}.csv").write_text("\n".join(lines))
    tables = {"table": folder / "train.csv", "test_table": folder / "test.csv"}
    scd.create(
        "leaves",
        images=folder / "train",
        test=folder / "test",
        target=[scd.Label("root"), scd.Label("vowel")],
        keep=["age", "site"],
        num_folds=2,
        data_dir=folder / "data",
        **tables,
    )
    scd.build(NAME, data_dir=folder / "data")
    return folder


def predict(model, folder, **arguments):
    return dict(scd.predict(model, NAME, data_dir=folder / "data", batch_size=3, **arguments))


def echo(batch):
    return {"root": batch["age"], "vowel": batch["site"] * 1.0}


def loaded(folder, split, preprocess=INPUTS):
    """Each image's inputs, as the loader gives them."""
    where = {"data_dir": folder / "data"}
    ids = [row.image_id for row in scd.open_prepared(NAME, **where).examples]
    return {
        ids[index]: {"root": pytest.approx(age), "vowel": pytest.approx(site)}
        for batch in scd.eval_loader(
            NAME, split=split, batch_size=4, preprocess=preprocess, **where
        )
        for index, age, site, valid in zip(
            *map(batch.get, ("index", "age", "site", "valid")), strict=True
        )
        if valid
    }


def test_every_tile_and_flip_gets_the_inputs_of_its_image(folder):
    found = predict(echo, folder, preprocess=INPUTS, tta="flips")
    assert found == loaded(folder, "validation")
    assert len({float(heads["root"]) for heads in found.values()}) > 1


def test_hidden_test_images_get_the_inputs_that_prepared_ones_do(folder):
    assert predict(echo, folder, preprocess=INPUTS, source=folder) == loaded(folder, "test")


def test_a_module_gets_a_dict_of_tensors(folder):
    torch = pytest.importorskip("torch")

    class Echo(torch.nn.Module):
        def forward(self, batch):
            assert {key: (value.dtype, value.ndim) for key, value in batch.items()} == {
                "image": (torch.float32, 4),
                "age": (torch.float32, 1),
                "site": (torch.int32, 1),
            }
            return batch["age"], batch["site"].float()

    assert predict(Echo(), folder, preprocess=INPUTS) == loaded(folder, "validation")


def test_a_hook_sees_and_may_change_the_inputs(folder):
    hooked = scd.Preprocess(
        inputs=("age", "site"), eval_hook=lambda e, _: e | {"age": e["age"] * 0 + 7}
    )
    found = predict(echo, folder, preprocess=hooked)
    assert [float(heads["root"]) for heads in found.values()] == pytest.approx([7] * 6)


def test_the_heads_of_several_models_are_averaged_by_name(folder):
    heads = collections.namedtuple("Heads", "vowel root")
    first, second = np.tile([1.0, 0, 0], (3, 1)), np.tile([0.25, 0.75], (3, 1))
    models = [
        lambda _: (first, second),
        lambda _: {"vowel": second, "root": first[:, ::-1]},
        lambda _: heads(second, first),
    ]
    found = predict(models, folder)
    for own in found.values():
        np.testing.assert_allclose(own["root"], [2 / 3, 0, 1 / 3], rtol=1e-6)
        np.testing.assert_allclose(own["vowel"], [0.25, 0.75], rtol=1e-6)
    assert scd.score(NAME, found, data_dir=folder / "data").images == 6
    with pytest.raises(scd.UsageError, match=r"each of root and vowel.*returned 3 arrays"):
        predict(lambda _: (first, first, first), folder)
    with pytest.raises(scd.UsageError, match="merge is for datasets of boxes"):
        predict(models, folder, merge="wbf")
