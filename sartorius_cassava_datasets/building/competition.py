"""Deprecated: subclass `scd.ImageBuilder`, as docs/builders.md shows."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from sartorius_cassava_datasets.competitions import locating
from sartorius_cassava_datasets.competitions.kaggle import kaggle_citation

__all__ = ["Competition", "kaggle_citation"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Competition(locating.Competition):
    description: str
    credit: str
    citation: str
    resolutions: tuple[str, ...]
    channels: int
    lossy: bool
    class_feature: str
    class_names: tuple[str, ...]
    class_titles: tuple[str, ...]
    supervised_keys: tuple[str, str]
    features: Callable[[], dict[str, Any]]
    list_images: Callable[[Any], None]
    masks: Mapping[str, tuple[type, str]] = dataclasses.field(default_factory=dict, hash=False)
    draw_masks: Callable[..., Any] | None = None
    summarise: Callable[..., Any] | None = None
    same_field: bool = False
