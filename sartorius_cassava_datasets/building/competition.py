"""What a competition's folder tells the generic code."""

from __future__ import annotations

import dataclasses
import importlib
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from sartorius_cassava_datasets.sources.listing import Listing

VERSION = "1.0.0"
"""The datasets' version. docs/releases.md gives the rule for changing it."""
RELEASE_NOTES = {"1.0.0": "First release: five stratified folds that keep related images together."}

TRAIN, TEST, UNLABELED = KINDS = ("train", "test", "unlabeled")


@dataclasses.dataclass(frozen=True, slots=True)
class Item:
    """One image, as the download's tables and folders describe it."""

    image_id: str
    kind: str
    path: str
    """The image's file, within the download."""
    fields: Mapping[str, Any]
    """The values of the competition's own features, its class among them."""
    group_key: str = ""
    """Images that share a key stay in one fold."""
    size: tuple[int, int] | None = None
    """The (height, width) that the table states."""
    table: str | None = None
    row: int | None = None

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.image_id}"


def _no_masks(item: Item, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    return {}


def _no_summary(items: Sequence[Item]) -> dict[str, Any]:
    return {}


@dataclasses.dataclass(frozen=True)
class Competition:
    name: str
    title: str
    slug: str
    """Kaggle's name for it, which is also the name of the download."""
    description: str
    credit: str
    citation: str

    resolutions: tuple[str, ...]
    """The listed resolutions, the default first."""
    channels: int
    lossy: bool
    """Whether images are stored as JPEG."""
    class_feature: str
    class_names: tuple[str, ...]
    class_titles: tuple[str, ...]
    supervised_keys: tuple[str, str]
    features: Callable[[], dict[str, Any]]
    """The features beside the image, the masks and those that all datasets share."""

    expected_files: tuple[str, ...]
    signature: tuple[str, ...]
    """Columns of train.csv by which its download is told from another's."""
    list_images: Callable[[Listing], None]

    masks: Mapping[str, tuple[type, str]] = dataclasses.field(default_factory=dict, hash=False)
    """The dtype and the doc of each feature that is resized with the image."""
    draw_masks: Callable[[Item, tuple[int, int]], dict[str, np.ndarray]] = _no_masks
    summarise: Callable[[Sequence[Item]], dict[str, Any]] = _no_summary
    """Facts for the manifest that pipelines need before they read a record."""
    same_field: bool = False
    """Whether to look for images of one microscope field at different times."""

    @property
    def homepage(self) -> str:
        return f"https://www.kaggle.com/competitions/{self.slug}"

    @property
    def terms(self) -> str:
        return (
            "The images and annotations keep the terms of the competition's rules, "
            f"{self.homepage}/rules. Read them before you share this data."
        )

    @property
    def mask_features(self) -> tuple[str, ...]:
        return tuple(self.masks)

    def part(self, name: str) -> Any:
        """Imports a module of the competition's folder, such as "scoring"; None if it has none."""
        module = f"{self.list_images.__module__.rpartition('.')[0]}.{name}"
        return importlib.import_module(module) if importlib.util.find_spec(module) else None


def kaggle_citation(slug: str, title: str, organiser: str, year: int) -> str:
    return (
        f"@misc{{{slug},\n  author = {{{{{organiser}}}}},\n  title = {{{title}}},\n"
        f"  year = {{{year}}},\n  publisher = {{Kaggle}},\n"
        f"  url = {{https://www.kaggle.com/competitions/{slug}}}\n}}"
    )


REGISTERED: dict[str, Competition] = {}
"""Filled as each builder class is defined."""
