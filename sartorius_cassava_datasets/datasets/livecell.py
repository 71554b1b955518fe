"""The `livecell` dataset: COCO polygons, and file names that tell the cell type and the field."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets.builder.download_manager import Downloads
from sartorius_cassava_datasets.builder.image_builder import ImageBuilder
from sartorius_cassava_datasets.datasets import kaggle
from sartorius_cassava_datasets.datasets.sartorius import SartoriusCells
from sartorius_cassava_datasets.errors import Fault, SourceNotFound
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.io import coco_masks
from sartorius_cassava_datasets.io.coco import CocoImage, read_coco
from sartorius_cassava_datasets.io.handles import Deferred, File
from sartorius_cassava_datasets.io.paths import to_path
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.tasks.instances.instances_task import instance_features
from sartorius_cassava_datasets.tasks.task import Example, Size
from sartorius_cassava_datasets.wording import counted

TITLES = ("A172", "BT474", "BV2", "Huh7", "MCF7", "SHSY5Y", "SkBr3", "SKOV3")
CELL_TYPES = tuple(title.lower() for title in TITLES)
FOLDER = "LIVECell_dataset_2021"
_IMAGE = re.compile(
    rf"(?P<id>(?P<field>(?P<type>{'|'.join(TITLES)})_Phase_[A-Z][0-9]+_[0-9]+)_\w+)\.tiff?", re.I
)
_WHOLE = re.compile(r"livecell_coco_(train|val|test)\.json", re.I)
_OF_ONE_TYPE = re.compile(rf"(?:livecell_)?(?:{'|'.join(TITLES)})_(train|val|test)\.json", re.I)


class Livecell(ImageBuilder):
    """Phase-contrast images of eight cell lines, with a mask for every cell."""

    VERSION = tfds.core.Version("1.0.0")
    RELEASE_NOTES: ClassVar = {"1.0.0": "First release: five folds that keep each field together."}
    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        f"Give the Sartorius download, its folder {FOLDER}, or a folder with the makers' images "
        "and livecell_coco_*.json files."
    )
    TITLE = "LIVECell"
    CREDIT = "The images and annotations are the work of Sartorius (Edlund and others, 2021)."
    RESOLUTIONS = SartoriusCells.RESOLUTIONS
    GROUP = "field"
    STRATIFY = "cell_type"
    SEARCH = Search(split_look_alikes=False)  # The folds of version 1.0.0 must not change.
    CLASS_TITLES = TITLES
    OBJECT_NAME = "cell"
    RUN_ORDER = "rows"
    AUGMENTATION: ClassVar = SartoriusCells.AUGMENTATION

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(
                shape=(None, None, 1), encoding_format="png", doc="The whole image."
            ),
            **instance_features("cell"),
            "cell_type": tfds.features.ClassLabel(names=CELL_TYPES, doc="The cell line."),
            "field": tfds.features.Text(doc="The well and position, imaged at many times."),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "mask"),
            description=(
                "Phase-contrast microscope images of eight cell lines, with a mask for every cell. "
                "The makers' train and val are dealt to folds by field; their test stays as it is."
            ),
            homepage="https://sartorius-research.github.io/LIVECell/",
            license="Creative Commons Attribution-NonCommercial 4.0 International (CC BY-NC 4.0).",
        )

    def _as_manual_dir(self, downloads: Downloads) -> epath.Path:
        """Zips are read in place. Unless a source is given, only the usual names are opened."""
        slug = SartoriusCells.COMPETITION.slug
        places = [downloads.place]
        if not downloads.is_given:
            places.append(to_path(kaggle.KAGGLE_INPUT))
        names = (FOLDER, f"{slug}/{FOLDER}", f"competitions/{slug}/{FOLDER}", f"{slug}.zip")
        paths = [place / name for place in places for name in names]
        if downloads.is_given:
            paths.append(downloads.place)
        for path in paths:
            if path.exists():
                return path
        raise SourceNotFound(
            f"Found no LIVECell in {', '.join(map(str, places))}. "
            f"{self.MANUAL_DOWNLOAD_INSTRUCTIONS}"
        )

    def _split_generators(self, dl_manager: Downloads) -> dict[str, Iterator[tuple[str, Example]]]:
        place = dl_manager.manual_dir
        source = kaggle.open_folder_or_zip(place)
        self.problems.place, top = source.describe(), source.files("") or ()
        paths = source.walk(FOLDER if FOLDER in top else "")
        if "images.zip" in top and "images" not in top:
            paths += source.walk("images")
        files = {path.rpartition("/")[2]: File(source, path) for path in reversed(paths)}
        listings = self._read_listings(files)
        splits = ("train", "test", "unlabeled")
        return {split: self._generate_examples(files, listings, split) for split in splits}

    def _read_listings(self, files: dict[str, File]) -> dict[str, tuple[str, CocoImage]]:
        """Each image's split and objects. Of several listings, that with the most cells is kept."""
        tables = [match for name in files if (match := _WHOLE.fullmatch(name))]
        tables = tables or [match for name in files if (match := _OF_ONE_TYPE.fullmatch(name))]
        if not tables:
            raise SourceNotFound(
                f"{self.problems.place} has no livecell_coco_train.json, nor any other of "
                f"LIVECell's annotations. {self.MANUAL_DOWNLOAD_INSTRUCTIONS}"
            )
        by_name = collections.defaultdict(list)
        for match in sorted(tables, key=lambda match: match[0]):
            file = files[match[0]]
            coco = read_coco(file.source.pieces(file.path), str(file))
            self.problems.faults += coco.faults
            for image in coco.images:
                by_name[image.file_name.rpartition("/")[2]].append((match[1].lower(), image))
        parts = {name: [part for part, _ in listings] for name, listings in by_name.items()}
        for names, what in (
            ([n for n in parts if len(set(parts[n])) < len(parts[n])], "twice in one file"),
            ([n for n in parts if len(set(parts[n])) > 1], "in more than one of its splits"),
        ):
            if names:
                self.problems.notes.append(
                    f"LIVECell lists {counted(len(names), 'image')} {what}, such as "
                    f"{quoted(names[0])}. Each is stored once, from the listing with the most "
                    f"cells."
                )
        return {
            name: (
                "test" if "test" in parts[name] else "train",
                max((image for _, image in listings), key=lambda image: image.count),
            )
            for name, listings in by_name.items()
        }

    def _generate_examples(
        self, files: dict[str, File], listings: dict[str, tuple[str, CocoImage]], split: str
    ) -> Iterator[tuple[str, Example]]:
        for name in sorted({*filter(_IMAGE.fullmatch, files), *listings}):
            listed_split, listing = listings.get(name, ("unlabeled", None))
            if listed_split != split:
                continue
            match, image_id = _IMAGE.fullmatch(name), name.rpartition(".")[0]
            faults = list(listing.faults) if listing else []
            if listing and not (match and name in files):
                cause = "is missing" if match else "is not named as LIVECell's are"
                faults.append(
                    Fault(listing.file, f"the image {quoted(name)} {cause}", "Restore it.")
                )
            for fault in faults:
                self.report_fault(fault.file, fault.problem, fault.remedy, key=image_id)
            if match and not faults:
                yield (
                    image_id,
                    {
                        "image": files[name],
                        "cell_type": CELL_TYPES.index(match["type"].lower()),
                        "field": match["field"],
                        "instances": Deferred(_cells, (listing.objects,)) if listing else None,
                        "original_size": listing.size if listing else None,
                    },
                )


def _cells(size: Size, _: Sequence[bytes], objects: np.ndarray) -> Example:
    unpacked = coco_masks.unpack(objects, size)
    return {"runs": unpacked["runs"], "run_count": unpacked["run_count"]}
