"""Takes a Global Wheat download to a fold's mAP and a submission, with a torchvision detector.

It trains a small FCOS from scratch on the loader's batches.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import common
import torch
from torch import nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from tqdm import trange

import sartorius_cassava_datasets as scd

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STRIDE = 8


def make_detector(side: int, width: int) -> FCOS:
    """A plain backbone with one level, which suits objects of about one size."""
    layers, channels = [], 3
    for filters, stride in ((width // 2, 2), (width, 2), (width, 2), (width, 1)):
        convolution = nn.Conv2d(channels, filters, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(filters), nn.ReLU()]
        channels = filters
    backbone = nn.Sequential(*layers)
    backbone.out_channels = width
    anchors = AnchorGenerator(sizes=((STRIDE,),), aspect_ratios=((1.0,),))
    # FCOS has no class for the background, so the dataset's class numbers serve as they are.
    return FCOS(
        backbone,
        num_classes=1,
        min_size=side,
        max_size=side,
        anchor_generator=anchors,
        score_thresh=0.1,
        nms_thresh=0.5,
    )


def to_targets(batch: dict) -> list[dict[str, torch.Tensor]]:
    """torchvision takes each image's boxes without the padding."""
    return [
        {
            "boxes": torch.from_numpy(boxes[:count]).to(DEVICE),
            "labels": torch.from_numpy(labels[:count]).to(DEVICE, torch.int64),
        }
        for boxes, labels, count in zip(
            batch["boxes"], batch["box_labels"], batch["num_instances"], strict=True
        )
    ]


def train(options: argparse.Namespace, preprocess: scd.Preprocess) -> nn.Module:
    loader = scd.train_loader(
        options.name,
        batch_size=options.batch_size,
        preprocess=preprocess,
        channels_first=True,
        seed=options.seed,
        data_dir=options.data_dir,
    )
    torch.manual_seed(options.seed)
    model = make_detector(options.image_size, options.width).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, options.learning_rate, options.steps)
    for _, batch in zip(trange(options.steps, disable=None), loader.repeat(), strict=False):
        losses = model(torch.from_numpy(batch["image"]).to(DEVICE), to_targets(batch))
        optimizer.zero_grad()
        sum(losses.values()).backward()
        optimizer.step()
        schedule.step()
    return model


def parse_options() -> argparse.Namespace:
    parser = common.make_parser(__doc__)
    parser.add_argument("source", type=Path, help="holds train.csv, train and test")
    parser.add_argument("--fold", type=int, default=0, help="to score; it trains on the other four")
    parser.add_argument("--image-size", type=int, default=512, help="side of the model's input")
    parser.add_argument("--width", type=int, default=64, help="filters, a multiple of 32")
    parser.add_argument("--steps", type=int, default=1000, help="batches to train on")
    parser.add_argument("--batch-size", type=int, default=8, help="images of a step")
    parser.add_argument("--learning-rate", type=float, default=0.005, help="at its peak")
    options = parser.parse_args()
    options.name = f"wheat/{options.image_size}px_fold{options.fold}"
    return options


def main() -> None:
    options = parse_options()
    scd.create(
        "wheat",
        images=options.source / "train",
        table=options.source / "train.csv",
        test=options.source / "test",
        target=scd.Boxes("bbox", "xywh"),
        resolutions=f"{options.image_size}px",
        data_dir=options.data_dir,
    )
    # torchvision's detectors take pixels from 0 to 1, and corners as x, y, x, y.
    preprocess = scd.Preprocess(scaling="unit", box_format="xyxy")
    model = train(options, preprocess)

    def predict(split: str) -> Iterator[tuple[str, dict]]:
        return scd.predict(
            model,
            options.name,
            split,
            preprocess=preprocess,
            channels_first=True,
            data_dir=options.data_dir,
        )

    common.score_and_submit(options, predict, "map")


if __name__ == "__main__":
    common.run(main)
