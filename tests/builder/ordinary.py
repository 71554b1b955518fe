"""Builders as TFDS's own are written, for either base class, and the files that they read."""

import io
import os
import tarfile

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

from tests.helpers import image_bytes

FLOWERS = ["daisy", "rose", "tulip"]


def picture(seed, height=40, width=56):
    coarse = np.random.default_rng(seed).integers(0, 256, (7, 7, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def write_flowers(folder):
    """An archive of class folders, with JPEG and PNG files. daisy/0 and rose/1 are one picture."""
    folder.mkdir(parents=True)
    for split, seeds in (("train", range(18)), ("validation", range(50, 53))):
        with tarfile.open(folder / f"{split}.tgz", "w:gz") as archive:
            for seed in seeds:
                kind = "PNG" if seed % 6 == 5 else "JPEG"
                image = (
                    picture(0).transpose(Image.Transpose.ROTATE_90) if seed == 1 else picture(seed)
                )
                data = image_bytes(image, kind, quality=95)
                member = tarfile.TarInfo(f"photos/{FLOWERS[seed % 3]}/{seed}.{kind.lower()}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return folder


def flowers(base):
    """File objects out of an archive, the older list of splits, and a slash in keys and names."""

    class Flowers(base):
        VERSION = tfds.core.Version("3.0.1")
        MANUAL_DOWNLOAD_INSTRUCTIONS = "Fetch the archives."

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self,
                description="Flowers.",
                features=tfds.features.FeaturesDict(
                    {
                        "image": tfds.features.Image(),
                        "image/filename": tfds.features.Text(),
                        "label": tfds.features.ClassLabel(names=FLOWERS),
                    }
                ),
                supervised_keys=("image", "label"),
                homepage="https://example.org/flowers",
            )

        def _split_generators(self, dl_manager):
            return [
                tfds.core.SplitGenerator(
                    name=split,
                    gen_kwargs={
                        "files": dl_manager.iter_archive(dl_manager.manual_dir / f"{split}.tgz")
                    },
                )
                for split in (tfds.Split.TRAIN, tfds.Split.VALIDATION)
            ]

        def _generate_examples(self, files):
            for path, file in files:
                _, label, name = path.split("/")
                yield f"{label}/{name}", {"image": file, "image/filename": name, "label": label}

    return Flowers


def trimap(number, height=30, width=44):
    values = np.full((height, width), 2, np.uint8)
    values[2 : 12 + number, 5:25] = 3
    values[4 : 10 + number, 7:23] = 1
    return values


def write_pets(folder):
    for part in ("images", "trimaps"):
        (folder / part).mkdir(parents=True)
    for number in range(14):
        picture(number, 30, 44).save(folder / f"images/pet_{number}.jpg")
        Image.fromarray(trimap(number)).save(folder / f"trimaps/pet_{number}.png")
    return folder


def pets(base):
    """Paths as text, a mask under a name of its own, and features that we know nothing about."""

    class Pets(base):
        VERSION = tfds.core.Version("4.0.0")
        MANUAL_DOWNLOAD_INSTRUCTIONS = "Fetch the pets."

        def _info(self):
            features = tfds.features
            return tfds.core.DatasetInfo(
                builder=self,
                features=features.FeaturesDict(
                    {
                        "image": features.Image(),
                        "species": features.ClassLabel(num_classes=2),
                        "segmentation_mask": features.Image(
                            shape=(None, None, 1), use_colormap=True
                        ),
                        "head": features.BBoxFeature(),
                        "parts": features.Sequence(
                            {"box": features.BBoxFeature(), "hidden": np.bool_}
                        ),
                        "words": features.Sequence(features.Sequence(features.Text())),
                        "weight": np.float64,
                    }
                ),
                supervised_keys=("image", "segmentation_mask"),
            )

        def _split_generators(self, dl_manager):
            root = os.fspath(dl_manager.manual_dir)
            return {
                "train": self._generate_examples(root, range(11)),
                "test": self._generate_examples(root, range(11, 14)),
            }

        def _generate_examples(self, root, numbers):
            for number in numbers:
                box = tfds.features.BBox(0.0, 0.25, 0.5, 0.5 + number / 32)
                yield (
                    number,
                    {
                        "image": os.path.join(root, "images", f"pet_{number}.jpg"),
                        "species": number % 2,
                        "segmentation_mask": os.path.join(root, "trimaps", f"pet_{number}.png"),
                        "head": box,
                        "parts": [{"box": box, "hidden": bool(n)} for n in range(number % 3)],
                        "words": [["a"] * n for n in range(number % 4)],
                        "weight": number / 4,
                    },
                )

    return Pets
