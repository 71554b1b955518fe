"""Whether boxes fit their images, and which format would fit if they do not."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.creation.slide_survey import slide_header
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.image_headers import size_in
from sartorius_cassava_datasets.io.image_values import read_image
from sartorius_cassava_datasets.io.images import orientation_tag
from sartorius_cassava_datasets.io.slides import is_tiff_name
from sartorius_cassava_datasets.tasks.boxes.image_boxes import BOX_FORMATS, convert_boxes
from sartorius_cassava_datasets.tasks.task import Size

SLIGHTLY = 0.1
"""How far past the edge any box may reach, as a share of the image's side."""
_HEADER_BYTES = (4 << 10, 128 << 10)
"""Enough for most files, and for a camera's with its thumbnail."""
_ROUNDING = 1e-6
"""Fractions are mostly written with six digits."""


@dataclasses.dataclass(frozen=True)
class Notation:
    """What the four numbers of a box mean."""

    format: str
    fractions: bool = False
    from_one: bool = False
    """Whether corners count pixels from 1, and so both lie in the box, as in Pascal VOC."""

    def __str__(self) -> str:
        return f"{self.format} in {'fractions of the image' if self.fractions else 'pixels'}"

    def xywh(self, numbers: np.ndarray, sizes: np.ndarray | Size) -> np.ndarray:
        """In pixels from 0. `sizes` is a height and a width for all boxes, or for each."""
        xywh = convert_boxes(
            numbers - (1, 1, 0, 0) if self.from_one else numbers, self.format, "xywh"
        )
        if not self.fractions:
            return xywh
        sides = np.tile(np.asarray(sizes)[..., ::-1], 2)
        corners = convert_boxes(xywh, "xywh", "xyxy") * sides
        # Boxes that were drawn on whole pixels come back to them.
        is_whole = np.abs(corners - corners.round()) <= _ROUNDING * sides
        return convert_boxes(np.where(is_whole, corners.round(), corners), "xyxy", "xywh")


def overhang(xywh: np.ndarray, sizes: np.ndarray | Size) -> np.ndarray:
    """By how many pixels each box passes an edge, along x and along y."""
    sides = np.asarray(sizes)[..., ::-1]
    return np.maximum(np.maximum(-xywh[:, :2], xywh[:, :2] + xywh[:, 2:] - sides), 0)


def are_far_outside(xywh: np.ndarray, sizes: np.ndarray | Size) -> np.ndarray:
    """Whether each box misses the image, or lies both mostly and more than slightly outside it."""
    sides = np.asarray(sizes)[..., ::-1]
    shown = np.minimum(xywh[:, :2] + xywh[:, 2:], sides) - np.maximum(xywh[:, :2], 0)
    is_mostly_outside = 2 * shown.prod(axis=1) < xywh[:, 2:].prod(axis=1)
    is_far = (overhang(xywh, sizes) > SLIGHTLY * sides).any(axis=1)
    return (shown <= 0).any(axis=1) | (is_mostly_outside & is_far)


def image_size(file: File, channel_axis: int) -> Size | None:
    """None for a file that is turned by a tag, or that is invalid and so the build's to report."""
    if is_tiff_name(file.path) and (slide := slide_header(file)):
        return slide.size
    with contextlib.suppress(OSError, ValueError):
        for count in _HEADER_BYTES:
            if size := size_in(file.source.head(file.path, count), channel_axis):
                return size
        data = file.read_bytes()
        if orientation_tag(data) is None:
            height, width = size_in(data, channel_axis) or read_image(data).pixels.shape[:2]
            return height, width
    return None


@dataclasses.dataclass(frozen=True)
class Evidence:
    """All of a source's boxes whose image's size is known, as (boxes, 4) and (boxes, 2)."""

    numbers: np.ndarray
    sizes: np.ndarray

    def misfits(self, notation: Notation, margin: float = 0) -> np.ndarray:
        """Whether each box is empty, tiny, or past the edge by `margin` of a side and 2 pixels."""
        xywh = notation.xywh(self.numbers, self.sizes)
        is_past = overhang(xywh, self.sizes) > np.maximum(margin * self.sizes[:, ::-1], 2)
        return is_past.any(axis=1) | (xywh[:, 2:] <= 0).any(axis=1) | self._are_tiny(notation)

    def _are_tiny(self, notation: Notation) -> np.ndarray:
        """Within the first pixel or so, as fractions are."""
        return (np.abs(self.numbers) <= 1 + SLIGHTLY).all(axis=1) & (not notation.fractions)

    def has_unusable(self, notation: Notation) -> bool:
        """Whether any box is beyond clipping."""
        xywh = notation.xywh(self.numbers, self.sizes)
        return bool((are_far_outside(xywh, self.sizes) | self._are_tiny(notation)).any())

    def has_centres(self) -> bool:
        """Whether x and y end in a half just where the side is odd, as centres do."""
        centres, sides = self.numbers[:, :2], self.numbers[:, 2:]
        is_whole = not (sides % 1).any() and not ((centres - sides / 2) % 1).any()
        return is_whole and bool((sides % 2).sum() >= 4)

    def has_corners(self, fractions: bool) -> bool:
        """Whether all of several boxes fit as `xyxy`, and some leave their image as `xywh`.

        Sizes seldom pass for corners: each box would have to be wider than its x.
        """
        return (
            not self.misfits(Notation("xyxy", fractions)).any()
            and int(self.misfits(Notation("xywh", fractions), 0.05).sum()) >= 2
            and len(np.unique(self.numbers, axis=0)) >= 5
        )

    def is_lopsided(self, notation: Notation) -> bool:
        """Whether many boxes all have their centre in the top left quarter of their image.

        Sizes taken for corners do that, and so do percents and boxes of smaller images.
        """
        xywh = notation.xywh(self.numbers, self.sizes)
        is_top_left = 2 * xywh[:, :2] + xywh[:, 2:] <= self.sizes[:, ::-1] + 2
        return bool(is_top_left.all()) and len(np.unique(xywh, axis=0)) >= 30

    def best_fitting(self, margin: float = 0) -> list[Notation]:
        counts = {notation: self.misfits(notation, margin).sum() for notation in _NOTATIONS}
        return [notation for notation, count in counts.items() if count == min(counts.values())]

    def contradiction(self, stated: Notation) -> tuple[np.ndarray, Sequence[Notation]] | None:
        """The boxes that do not fit, and the notations that do, if those fit far better.

        A few boxes that are clearly wrong tell as much as many that are a little past the edge,
        which is all that shows of small objects' centres taken for their corners.
        """
        total = len(self.numbers)
        for margin, least in ((0.05, min(max(3, total / 5), 10, total)), (0, 20)):
            misfits = self.misfits(stated, margin)
            if total and misfits.sum() >= least:
                best = self.best_fitting(margin)
                if self.misfits(best[0], margin).sum() * max(least, 10) <= misfits.sum():
                    closest = [notation for notation in self.best_fitting() if notation in best]
                    return misfits, closest or best
        return None


_NOTATIONS = [Notation(name, fractions) for fractions in (False, True) for name in BOX_FORMATS]
