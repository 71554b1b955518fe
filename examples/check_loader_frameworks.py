"""Checks that the loader works as it is in Lightning, under torchrun, in a DataLoader and in Keras.

    python examples/check_loader_frameworks.py --out checks [lightning torchrun keras-jax ...]

Each check starts processes of its own, which is too slow for the test suite. They talk over the
loopback interface only.
"""

from __future__ import annotations

import argparse
import os
import socket
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import sartorius_cassava_datasets as scd

NAME = "cassava_leaf_disease/64px_fold0"
DUMMY_DATA = Path(__file__).resolve().parent.parent / "dummy_data"
KERAS_BACKENDS = ("torch", "jax", "tensorflow")
CHECKS = (
    "lightning",
    "lightning-ddp",
    "torchrun",
    "spawn",
    *(f"keras-{b}" for b in KERAS_BACKENDS),
)


def arguments_for(out: Path) -> dict:
    return {"batch_size": 6, "data_dir": out, "preprocess": scd.Preprocess(16)}


def indexes(batches: Iterable[dict]) -> list[int]:
    return [int(index) for batch in batches for index in batch["index"]]


def expected_rows(out: Path, host: scd.Host, steps: int = 8) -> list[int]:
    """Those of two epochs."""
    return indexes(map(scd.train_loader(NAME, host=host, **arguments_for(out)).batch, range(steps)))


def fit_in_lightning(out: Path, checkpoint: Path | None = None, **options: object) -> tuple:
    """Gives the trainer and the rows that this process trained on."""
    import lightning
    import torch

    rows = []

    class Classifier(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 16), torch.nn.Flatten())

        def loss(self, batch: dict) -> torch.Tensor:
            images, labels = (torch.as_tensor(batch[key]) for key in ("image", "label"))
            return torch.nn.functional.cross_entropy(self.layers(images), labels.long())

        def training_step(self, batch: dict) -> torch.Tensor:
            rows.extend(indexes([batch]))
            return self.loss(batch)

        def validation_step(self, batch: dict) -> None:
            assert torch.isfinite(self.loss(batch))

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters(), 0.01)

    # Made before Lightning starts the other ranks, as a user's script makes them.
    train = scd.train_loader(NAME, channels_first=True, **arguments_for(out))
    validation = scd.eval_loader(NAME, channels_first=True, **arguments_for(out))
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=2, enable_checkpointing=False, **quiet, **options
    )
    trainer.fit(Classifier(), train, validation, ckpt_path=checkpoint)
    return trainer, rows


def check_lightning(out: Path) -> None:
    import lightning

    class SaveMidEpoch(lightning.Callback):
        def on_train_batch_end(self, trainer: lightning.Trainer, *_: object) -> None:
            if trainer.global_step == 2:
                trainer.save_checkpoint(out / "step2.ckpt")

    _, rows = fit_in_lightning(out, callbacks=[SaveMidEpoch()])
    assert rows == expected_rows(out, scd.Host())
    _, resumed = fit_in_lightning(out, out / "step2.ckpt")
    assert resumed == rows[12:], (resumed, rows)


def check_lightning_ddp(out: Path) -> None:
    trainer, rows = fit_in_lightning(out, devices=2, strategy="ddp")
    assert rows == expected_rows(out, scd.Host(trainer.global_rank, 2))


def check_torchrun(out: Path) -> None:
    import torch

    loader = scd.train_loader(NAME, **arguments_for(out))
    torch.distributed.init_process_group("gloo")
    batches = torch.utils.data.DataLoader(loader, batch_size=None, num_workers=2)
    rows, ranks = indexes(loader) + indexes(batches), [None, None]
    assert rows == expected_rows(out, scd.Host(torch.distributed.get_rank(), 2))
    torch.distributed.all_gather_object(ranks, rows)
    assert len(ranks[0]) == len(ranks[1]) == 24 and not set(ranks[0]) & set(ranks[1])
    torch.distributed.destroy_process_group()


def check_spawn(out: Path) -> None:
    """Workers that are spawned, as on macOS and Windows, get a pickled loader."""
    import torch

    loader = scd.train_loader(NAME, **arguments_for(out))
    batches = torch.utils.data.DataLoader(
        loader, batch_size=None, num_workers=2, multiprocessing_context="spawn"
    )
    assert indexes(batches) + indexes(batches) == expected_rows(out, scd.Host())


def check_keras(out: Path) -> None:
    """Two epochs of `fit` must give the weights of the same batches given one by one."""
    import keras

    def make_model() -> keras.Model:
        keras.utils.set_random_seed(0)
        layers = [keras.Input((16, 16, 3)), keras.layers.Flatten()]
        model = keras.Sequential([*layers, keras.layers.Dense(5, "softmax")])
        model.compile(keras.optimizers.SGD(0.01), "sparse_categorical_crossentropy")
        return model

    train = scd.train_loader(NAME, as_supervised=True, **arguments_for(out))
    validation = scd.eval_loader(NAME, as_supervised=True, **arguments_for(out) | {"batch_size": 4})
    fitted, stepped = make_model(), make_model()
    history = fitted.fit(train, validation_data=validation, epochs=2, verbose=0)
    for step in range(2 * len(train)):
        stepped.train_on_batch(*train.batch(step))
    np.testing.assert_allclose(fitted.get_weights()[0], stepped.get_weights()[0], atol=1e-5)
    assert np.isfinite(history.history["val_loss"]).all()
    assert len(dict(scd.predict(fitted, NAME, **arguments_for(out)))) == 6


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def launch(check: str, out: Path) -> None:
    command = [sys.executable]
    if check == "torchrun":
        command += ["-m", "torch.distributed.run", "--nproc-per-node=2"]
        command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": loopback}
    if check.startswith("keras-"):
        environment["KERAS_BACKEND"] = check.removeprefix("keras-")
    command += [__file__, "--out", str(out), "--inside", check]
    subprocess.run(command, env=environment, check=True, timeout=600)
    print(f"{check}: passed", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=CHECKS, help=", ".join(CHECKS))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(CHECKS):
        parser.error(f"There is no check {unknown.pop()!r}, only {', '.join(CHECKS)}.")
    if arguments.inside is None:
        scd.build(NAME, source=DUMMY_DATA, data_dir=arguments.out)
        for check in arguments.checks:
            launch(check, arguments.out)
    elif arguments.inside.startswith("keras-"):
        check_keras(arguments.out)
    else:
        checks = {
            "lightning": check_lightning,
            "lightning-ddp": check_lightning_ddp,
            "torchrun": check_torchrun,
            "spawn": check_spawn,
        }
        checks[arguments.inside](arguments.out)
        assert "tensorflow" not in sys.modules


if __name__ == "__main__":
    main()
