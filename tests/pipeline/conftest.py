import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from tests.pipeline.batches import CASSAVA, HUBMAP, SARTORIUS


@pytest.fixture(scope="session")
def data_dir(prepare):
    return prepare(*(name.removesuffix("_fold0") for name in (CASSAVA, SARTORIUS, HUBMAP)))


@pytest.fixture(scope="session")
def ramps(dummy_data, tmp_path_factory):
    """Cassava's `original`, in three sizes, two shards a fold. Red rises with x, green with y."""
    root = tmp_path_factory.mktemp("ramps")
    source = shutil.copytree(dummy_data / "cassava-leaf-disease-classification", root / "source")
    random = np.random.default_rng(0)
    for number, path in enumerate(sorted(source.glob("*_images/*.jpg"))):
        height, width = [(150, 200), (150, 200), (131, 77), (33, 45)][number % 4]
        green, red = np.mgrid[:height, :width] + 0.5
        # Noise in blue keeps the images from being grouped as duplicates.
        noise = Image.fromarray(random.integers(0, 256, (5, 5), np.uint8))
        blue = np.asarray(noise.resize((width, height), Image.Resampling.BILINEAR))
        pixels = np.dstack([255 * red / width, 255 * green / height, blue]).round()
        Image.fromarray(pixels.astype(np.uint8)).save(path, quality=100, subsampling=0)
    for config in ("original", "original_raw"):
        name = f"cassava_leaf_disease/{config}"
        builder = tfds.builder(name, data_dir=root / "data", source=source, num_shards=2)
        builder.download_and_prepare()
    return str(root / "data")
