"""Trains a PyTorch model on each image and its row of the table, for SIIM-ISIC Melanoma."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import common
import numpy as np
import torch
from torch import nn
from tqdm import trange

import sartorius_cassava_datasets as scd

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
INPUTS = ("age_approx", "sex", "anatom_site_general_challenge")
WIDTH = 16


class ImageAndInputs(nn.Module):
    """Takes a dict of the image and the inputs, and gives a logit for each class."""

    def __init__(self, columns: dict[str, scd.InputColumn]) -> None:
        super().__init__()
        self.columns = columns
        layers = []
        for channels in (3, WIDTH, WIDTH):
            layers += [nn.Conv2d(channels, WIDTH, 3, 2), nn.BatchNorm2d(WIDTH), nn.ReLU()]
        self.image = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten())
        self.inputs = nn.ModuleDict()
        for name, column in columns.items():
            if column.categories is None:
                self.inputs[name] = nn.Linear(1, WIDTH)
            else:  # One more row, for the code -1 of an empty or unknown text.
                self.inputs[name] = nn.Embedding(len(column.categories) + 1, WIDTH)
        joined = WIDTH * (1 + len(columns))
        self.head = nn.Sequential(nn.Linear(joined, joined), nn.ReLU(), nn.Linear(joined, 2))

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        parts = [self.image(batch["image"])]
        for name, column in self.columns.items():
            if column.categories is None:
                parts.append(self.inputs[name]((batch[name][:, None] - column.mean) / column.std))
            else:
                parts.append(self.inputs[name](batch[name] + 1))
        return self.head(torch.cat(parts, 1))


def train(options: argparse.Namespace, feed: dict) -> nn.Module:
    torch.manual_seed(options.seed)
    columns = scd.input_columns(options.name, feed["preprocess"], data_dir=options.data_dir)
    model = ImageAndInputs(columns).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 0.003)
    loader = scd.train_loader(options.name, batch_size=32, seed=options.seed, **feed)
    for _, arrays in zip(trange(options.steps, disable=None), loader.repeat(), strict=False):
        batch = {key: torch.from_numpy(array).to(DEVICE) for key, array in arrays.items()}
        loss = nn.functional.cross_entropy(model(batch), batch["label"].long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return nn.Sequential(model, nn.Softmax(1))


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("source", type=Path, help="holds train.csv, test.csv and jpeg")
    parser.add_argument("--image-size", type=int, default=128, help="side of the model's input")
    parser.add_argument("--steps", type=int, default=1000, help="batches to train on")
    options = parser.parse_args()
    options.name = f"melanoma/{options.image_size}px_fold0"
    scd.create(
        "melanoma",
        images=options.source / "jpeg/train",
        table=options.source / "train.csv",
        test=options.source / "jpeg/test",
        test_table=options.source / "test.csv",
        target=scd.Label("target"),
        group="patient_id",
        keep=INPUTS,
        resolutions=f"{options.image_size}px",
        data_dir=options.data_dir,
    )
    preprocess = scd.Preprocess(inputs=INPUTS)
    feed = {"preprocess": preprocess, "channels_first": True, "data_dir": options.data_dir}
    model = train(options, feed)

    def predict(split: str) -> Iterator[tuple[str, np.ndarray]]:
        return scd.predict(model, options.name, split, **feed)

    common.score_and_submit(options, predict, "auc", probabilities=True)


if __name__ == "__main__":
    common.run(main)
