"""Trains a small U-Net on a Sartorius or HuBMAP fold, scores the fold and writes a submission."""

import common
import keras
import numpy as np
import tensorflow as tf
import training
from scipy import ndimage

import sartorius_cassava_datasets as scd

POOLINGS = 3
BACKGROUND, INSIDE, RIM = range(3)
SMALLEST_CELL = 20  # Pixels.


def make_unet(width: int, channels: int, classes: int) -> keras.Model:
    features = image = keras.Input((None, None, channels))
    skips = []
    for level in range(POOLINGS):
        skips.append(training.convolve(features, width * 2**level))
        features = keras.layers.MaxPooling2D()(skips[-1])
    features = training.convolve(features, width * 2**POOLINGS)
    for skip in reversed(skips):
        features = training.convolve(features, skip.shape[-1])
        features = keras.layers.Concatenate()([keras.layers.UpSampling2D()(features), skip])
        features = training.convolve(features, skip.shape[-1])
    return keras.Model(image, keras.layers.Conv2D(classes, 1, activation="softmax")(features))


def inside_and_rim(batch: dict[str, tf.Tensor]) -> tf.Tensor:
    """A cell's rim is a class of its own, so that cells which touch can be told apart."""
    ids = tf.cast(batch["instance_map"], tf.float32)
    highest, lowest = tf.nn.max_pool2d(ids, 3, 1, "SAME"), -tf.nn.max_pool2d(-ids, 3, 1, "SAME")
    return tf.where(ids == 0, BACKGROUND, tf.where(highest == lowest, INSIDE, RIM))


def split_into_cells(probabilities: np.ndarray) -> np.ndarray:
    """Each patch of inside is a cell, and takes the foreground that is nearest to it."""
    cores, _ = ndimage.label(probabilities[..., INSIDE] > 0.5)
    distance, nearest = ndimage.distance_transform_edt(cores == 0, return_indices=True)
    cells = cores[tuple(nearest)] * ((probabilities[..., BACKGROUND] < 0.5) & (distance <= 4))
    return cells * (np.bincount(cells.ravel())[cells] >= SMALLEST_CELL)


def main() -> None:
    parser = common.make_parser(__doc__, "sartorius_cells/original_fold0")
    training.add_options(parser, steps=2000, batch_size=8)
    parser.add_argument("--crop-size", type=int, default=96, help="side of the training crops")
    options = common.parse(parser)
    cells = options.name.startswith("sartorius")
    preprocess = scd.Preprocess(
        scaling="centered", crop_size=options.crop_size, targets="instance_map" if cells else "mask"
    )
    whole = scd.eval_dataset(
        options.name, batch_size=1, data_dir=options.data_dir, preprocess=preprocess
    )
    _, height, width, channels = whole.element_spec["image"].shape
    if any(side % 2**POOLINGS for side in (height, width, options.crop_size)):
        parser.error(f"the sides of images and crops must be multiples of {2**POOLINGS}")
    training.train_and_score(
        options,
        lambda: make_unet(options.width, channels, classes=3 if cells else 2),
        preprocess,
        target=inside_and_rim if cells else lambda batch: tf.cast(batch["mask"], tf.int32),
        to_prediction=split_into_cells if cells else lambda probabilities: probabilities[..., 1],
    )


if __name__ == "__main__":
    common.run(main)
