"""What the builders of Kaggle's competitions share: finding the download, and its description."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builders.base import ImageBuilder
from sartorius_cassava_datasets.builders.downloads import Downloads
from sartorius_cassava_datasets.competitions import locating
from sartorius_cassava_datasets.competitions.locating import Competition
from sartorius_cassava_datasets.errors import SourceNotFound
from sartorius_cassava_datasets.sources.download import Download

FIRST_RELEASE = "First release: five stratified folds that keep related images together."


def kaggle_citation(slug: str, title: str, organiser: str, year: int) -> str:
    return (
        f"@misc{{{slug},\n  author = {{{{{organiser}}}}},\n  title = {{{title}}},\n"
        f"  year = {{{year}}},\n  publisher = {{Kaggle}},\n"
        f"  url = {{https://www.kaggle.com/competitions/{slug}}}\n}}"
    )


class KaggleBuilder(ImageBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Its source may be the download's folder or zip, or any folder that holds them."""

    COMPETITION: ClassVar[Competition]
    _source_is_given = _test_only = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if "COMPETITION" in vars(cls):
            cls.TITLE = cls.COMPETITION.title
            cls.MANUAL_DOWNLOAD_INSTRUCTIONS = (
                f"Run `kaggle competitions download -c {cls.COMPETITION.slug}` and put the zip in "
                "`manual_dir`, or pass its path to the builder as `source`."
            )
        super().__init_subclass__(**kwargs)

    def _as_manual_dir(self, downloads: Downloads) -> epath.Path:
        """Zips are read in place, and a missing folder leaves Kaggle's own to be searched."""
        self._source_is_given, self._test_only = downloads.is_given, downloads.only_split == "test"
        return downloads.place

    def open_download(self, manual_dir: epath.Path) -> Download:
        builders = tfds_internals.our_builders().values()
        known = [builder.COMPETITION for builder in builders if issubclass(builder, KaggleBuilder)]
        given = self._source_is_given
        places = [manual_dir] if given else [manual_dir, locating.KAGGLE_INPUT]
        try:
            source = locating.search_sources(self.COMPETITION, known, places, given=given)
        except SourceNotFound:
            if not (
                self._test_only
                and (found := locating.test_images_alone(self.COMPETITION, places, given=given))
            ):
                raise
            source = found
        return Download(source, self.problems)

    def competition_info(self, features: Mapping[str, Any], **arguments: Any) -> Any:
        """A `DatasetInfo` with the competition's page and terms."""
        page = self.COMPETITION.homepage
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(dict(features)),
            homepage=page,
            license="The images and annotations keep the terms of the competition's rules, "
            f"{page}/rules. Read them before you share this data.",
            **arguments,
        )
