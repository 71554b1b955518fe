"""Fine-tunes a pretrained timm model on every fold of a classification download, in PyTorch.

It scores the out-of-fold predictions, and submits the mean of the folds' models.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import common
import numpy as np
import tensorflow_datasets as tfds
import timm
import torch
from tqdm import tqdm

import sartorius_cassava_datasets as scd

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PREPROCESS = scd.Preprocess(
    scaling="imagenet", rgb=True, inception_crop=True, min_crop_area=0.4, flips="horizontal"
)


def finetune(
    model: torch.nn.Module,
    batches: Iterator[tuple[np.ndarray, np.ndarray]],
    steps: int,
    learning_rate: float,
) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for images, labels in tqdm(itertools.islice(batches, steps), total=steps, disable=None):
        logits = model(torch.from_numpy(images).to(DEVICE))
        labels = torch.from_numpy(labels).to(DEVICE, torch.long)
        loss = torch.nn.functional.cross_entropy(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


class MeanProbabilities(torch.nn.ModuleList):
    """The mean over its models."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.stack([model(images).softmax(1) for model in self]).mean(0)


def parse_options() -> argparse.Namespace:
    parser = common.make_parser(__doc__)
    parser.add_argument("source", type=Path, help="holds train.csv, train_images and test_images")
    parser.add_argument("--label", default="label", help="the column of train.csv to learn")
    parser.add_argument("--name", default="my_images", help="of the dataset to create")
    parser.add_argument("--model", default="resnet18.a1_in1k", help="timm's name for it")
    parser.add_argument("--image-size", type=int, default=256, help="side of the model's input")
    parser.add_argument("--folds", type=int, default=5, help="each gets a model")
    parser.add_argument("--steps", type=int, default=2000, help="batches to train each model on")
    parser.add_argument("--batch-size", type=int, default=32, help="images of a step")
    parser.add_argument("--learning-rate", type=float, default=0.001, help="at the start")
    turns = ("none", "flips", "dihedral")
    parser.add_argument("--tta", choices=turns, default="none", help="orientations to average")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    source, out, data_dir = options.source, options.out, options.data_dir
    scd.create(
        options.name,
        images=source / "train_images",
        table=source / "train.csv",
        test=source / "test_images",
        target=scd.Label(options.label),
        resolutions=f"{options.image_size}px",
        num_folds=options.folds,
        data_dir=data_dir,
    )
    name = f"{options.name}/{options.image_size}px"
    classes = tfds.builder(name, data_dir=data_dir).info.features["label"].num_classes
    shared = {
        "batch_size": options.batch_size,
        "preprocess": PREPROCESS,
        "channels_first": True,
        "data_dir": data_dir,
    }
    out.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(options.seed)
    models, out_of_fold = [], {}
    for fold in range(options.folds):
        view = f"{name}_fold{fold}"
        print(f"Training on {view}")
        model = timm.create_model(options.model, pretrained=True, num_classes=classes).to(DEVICE)
        loader = scd.train_loader(view, seed=options.seed, as_supervised=True, **shared)
        finetune(model, loader.repeat(), options.steps, options.learning_rate)
        torch.save(model.state_dict(), out / f"fold{fold}.pt")
        models.append(model)
        out_of_fold.update(scd.predict(MeanProbabilities([model]), view, tta=options.tta, **shared))

    validation = out / "validation.csv"
    scd.write_submission(
        name, out_of_fold, validation, split=None, probabilities=True, data_dir=data_dir
    )
    common.report(options, scd.score(name, out_of_fold, data_dir=data_dir), classes=classes)
    pairs = scd.predict(MeanProbabilities(models), name, "test", tta=options.tta, **shared)
    scd.write_submission(name, pairs, out / "submission.csv", data_dir=data_dir)


if __name__ == "__main__":
    common.run(main)
