"""Takes a TGS Salt download to a scored fold and a submission, in PyTorch and without TensorFlow.

It trains a small U-Net from scratch, with albumentations.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # Its import would ask PyPI for news.

import albumentations
import common
import cv2
import numpy as np
import torch
from torch import nn
from tqdm import trange

import sartorius_cassava_datasets as scd

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
POOLINGS = 4
METRIC = "precision"  # The competition's: over IoU thresholds, with a mask as one object.
LEAST_SALT = 0.02  # Of an image. The metric gives 0 for any salt in an image that has none.
# Depth runs down the image, so nothing turns it over.
AUGMENT = albumentations.Compose(
    [
        albumentations.HorizontalFlip(),
        albumentations.Affine(scale=(1, 1.25), shear=(-8, 8), border_mode=cv2.BORDER_REFLECT),
        albumentations.RandomBrightnessContrast(0.1, 0.2),
    ]
)


def convolve_twice(channels: int, filters: int) -> nn.Module:
    layers = []
    for inputs in (channels, filters):
        convolution = nn.Conv2d(inputs, filters, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(filters), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """Gives a logit for each pixel."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(POOLINGS + 1)]
        self.down = nn.ModuleList(map(convolve_twice, [channels, *widths], widths))
        self.up = nn.ModuleList(convolve_twice(3 * filters, filters) for filters in widths[-2::-1])
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down[:-1]:
            skips.append(block(features))
            features = nn.functional.max_pool2d(skips[-1], 2)
        features = self.down[-1](features)
        for block in self.up:
            larger = nn.functional.interpolate(features, scale_factor=2)
            features = block(torch.cat([larger, skips.pop()], 1))
        return self.head(features)


def train(options: argparse.Namespace, preprocess: scd.Preprocess) -> nn.Module:
    loader = scd.train_loader(
        options.name,
        batch_size=options.batch_size,
        preprocess=preprocess,
        transform=AUGMENT,
        channels_first=True,
        seed=options.seed,
        data_dir=options.data_dir,
    )
    torch.manual_seed(options.seed)
    model = UNet(loader.batch(0)["image"].shape[1], options.width).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    steps = options.epochs * len(loader)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, options.learning_rate, steps)
    for _ in trange(options.epochs, unit="epoch", disable=None):
        for batch in loader:
            images = torch.from_numpy(batch["image"]).to(DEVICE)
            masks = torch.from_numpy(batch["mask"]).to(DEVICE, torch.float32)
            loss = nn.functional.binary_cross_entropy_with_logits(model(images), masks)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    return model


def parse_options() -> argparse.Namespace:
    parser = common.make_parser(__doc__)
    parser.add_argument("source", type=Path, help="holds train.csv, train/images and test/images")
    parser.add_argument("--fold", type=int, default=0, help="to score; it trains on the other four")
    parser.add_argument("--image-size", type=int, default=64, help="side of the model's input")
    parser.add_argument("--width", type=int, default=8, help="filters of the first layer")
    parser.add_argument("--epochs", type=int, default=30, help="passes over the training folds")
    parser.add_argument("--batch-size", type=int, default=16, help="images of a step")
    parser.add_argument("--learning-rate", type=float, default=0.005, help="at its peak")
    options = parser.parse_args()
    if options.image_size % 2**POOLINGS:
        parser.error(f"--image-size must be a multiple of {2**POOLINGS}")
    options.name = f"salt/original_fold{options.fold}"
    return options


def main() -> None:
    options = parse_options()
    name, data_dir = options.name, options.data_dir
    scd.create(
        "salt",
        images=options.source / "train/images",
        table=options.source / "train.csv",
        test=options.source / "test/images",
        target=scd.Runs("rle_mask", order="columns"),
        data_dir=data_dir,
    )
    preprocess = scd.Preprocess(options.image_size, scaling="centered", augment=False)
    model = nn.Sequential(train(options, preprocess), nn.Sigmoid())

    def predict(split: str) -> Iterator[tuple[str, np.ndarray]]:
        for image_id, probabilities in scd.predict(
            model, name, split, preprocess=preprocess, channels_first=True, data_dir=data_dir
        ):
            mask = probabilities > 0.5
            yield image_id, mask if mask.mean() >= LEAST_SALT else np.zeros_like(mask)

    nothing = ((image_id, np.zeros_like(mask)) for image_id, mask in predict("validation"))
    empty_score = scd.score(name, nothing, metric=METRIC, data_dir=data_dir).score
    print(f"Predicting no salt at all scores {empty_score:.4f}.")
    common.score_and_submit(options, predict, METRIC, empty_score=empty_score)
    assert "tensorflow" not in sys.modules, "TensorFlow was imported"


if __name__ == "__main__":
    common.run(main)
