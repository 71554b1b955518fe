"""Trains a small classifier on a Cassava fold, scores the fold and writes a submission."""

import common
import keras
import training

import sartorius_cassava_datasets as scd


def make_classifier(width: int) -> keras.Model:
    features = image = keras.Input((None, None, 3))
    for level in range(4):
        features = training.convolve(features, width * 2**level, stride=2)
    features = keras.layers.GlobalAveragePooling2D()(features)
    return keras.Model(image, keras.layers.Dense(5, activation="softmax")(features))


def main() -> None:
    parser = common.make_parser(__doc__, "cassava_leaf_disease/256px_fold0")
    training.add_options(parser, steps=2000, batch_size=32)
    parser.add_argument("--image-size", type=int, default=224, help="side of the model's input")
    options = common.parse_and_build(parser)
    # Smaller crops often miss the sick leaf.
    preprocess = scd.Preprocess(options.image_size, scaling="centered", min_crop_area=0.4)
    training.train_and_score(options, lambda: make_classifier(options.width), preprocess)


if __name__ == "__main__":
    common.run(main)
