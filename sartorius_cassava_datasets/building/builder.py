"""Deprecated: the first release's way to add a competition, as an adapter over the new base."""

from __future__ import annotations

import collections
import functools
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import tensorflow_datasets as tfds

from sartorius_cassava_datasets.building.competition import Competition
from sartorius_cassava_datasets.competitions.kaggle import KaggleBuilder
from sartorius_cassava_datasets.sources.download import Download
from sartorius_cassava_datasets.sources.handles import Deferred
from sartorius_cassava_datasets.writing.definition import Search
from sartorius_cassava_datasets.writing.listing import GROUP_KEY


class _Listing:
    """What a competition's `list_images` is given."""

    def __init__(self, download: Download) -> None:
        self._download = download
        self.source, self.notes = download.source, download.problems.notes
        self.table, self.image_files = download.table, download.image_files
        self.splits: dict[str, list[tuple[str, dict[str, Any]]]] = collections.defaultdict(list)

    def add_rows(
        self, table: Any, id_column: str, folder: str, describe: Callable, **options: Any
    ) -> None:
        split = options.pop("kind", "train")
        for rows in self._download.table_images(table, id_column, folder, split=split, **options):
            if (found := describe(rows)) and rows.is_valid:
                more = {
                    "image": rows.image,
                    "original_size": found.size,
                    GROUP_KEY: found.group_key,
                }
                self.splits[split].append((rows.image_id, {**found.fields, **more}))

    def add_folder(self, folder: str, kind: str, fields: Callable, **options: Any) -> None:
        for image_id, image in self._download.folder_images(folder, kind, **options):
            self.splits[kind].append((image_id, {**fields(image.name), "image": image}))


def _draw(draw_masks: Any, item: Any, name: str, size: Any, contents: Any) -> Any:
    return draw_masks(item, size)[name]


class CompetitionBuilder(KaggleBuilder, skip_registration=True):  # type: ignore[call-arg]
    COMPETITION: ClassVar[Competition]
    VERSION = tfds.core.Version("1.0.0")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        message = "CompetitionBuilder is deprecated. Subclass scd.ImageBuilder instead."
        warnings.warn(message, DeprecationWarning, stacklevel=3)
        old = cls.COMPETITION
        cls.RESOLUTIONS, cls.STRATIFY = old.resolutions, old.class_feature
        cls.CREDIT, cls.CLASS_TITLES = old.credit, old.class_titles
        cls.SEARCH = Search(wide=False, same_field=old.same_field)
        super().__init_subclass__(**kwargs)

    def _info(self) -> Any:
        old, image = self.COMPETITION, tfds.features.Image
        encoding = "jpeg" if old.lossy else "png"
        return self.competition_info(
            {
                "image": image(shape=(None, None, old.channels), encoding_format=encoding),
                **{
                    n: image(shape=(None, None, 1), dtype=t, doc=d)
                    for n, (t, d) in old.masks.items()
                },
                **old.features(),
            },
            supervised_keys=old.supervised_keys,
            description=old.description,
            citation=old.citation,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        listing = _Listing(self.open_download(dl_manager.manual_dir))
        self.COMPETITION.list_images(listing)
        return {
            s: self._generate_examples(s, listing.splits[s]) for s in {"train", *listing.splits}
        }

    def _generate_examples(self, split: str, pairs: Any) -> Iterator[tuple[str, Any]]:
        for image_id, example in pairs:
            item = types.SimpleNamespace(image_id=image_id, kind=split, fields=example)
            draw = functools.partial(functools.partial, _draw, self.COMPETITION.draw_masks, item)
            yield (
                image_id,
                example | {name: Deferred(draw(name)) for name in self.COMPETITION.masks},
            )
