"""The boxes of one image, and the four ways to write a box down."""

from __future__ import annotations

import dataclasses
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from sartorius_cassava_datasets.geometry.placement import Size

BoxFormat = Literal["xywh", "xyxy", "yxyx", "cxcywh"]
BOX_FORMATS: tuple[BoxFormat, ...] = get_args(BoxFormat)

_SWAP_AXES = [1, 0, 3, 2]


def convert_boxes(boxes: ArrayLike, source: str, target: str) -> np.ndarray:
    """Boxes of shape (..., 4) in another format, as a new float64 array."""
    for name in (source, target):
        if name not in BOX_FORMATS:
            raise ValueError(f"{name!r} is not a format of boxes ({', '.join(BOX_FORMATS)})")
    array = np.array(boxes, np.float64)
    if array.shape == (0,):
        array = array.reshape(0, 4)
    if array.shape[-1:] != (4,):
        raise ValueError(f"its boxes have the shape {array.shape}, not (boxes, 4)")
    if source == target:
        return array
    if source == "yxyx":
        array = array[..., _SWAP_AXES]
    first, second = array[..., :2], array[..., 2:]
    # What the source states is passed on as it is, since (x + w) - x may differ from w.
    if source in ("xyxy", "yxyx"):
        start, end, sides = first, second, second - first
    elif source == "xywh":
        start, end, sides = first, first + second, second
    else:
        start, end, sides = first - second / 2, first + second / 2, second
    if target == "xywh":
        return np.concatenate([start, sides], axis=-1)
    if target == "cxcywh":
        return np.concatenate([start + sides / 2, sides], axis=-1)
    corners = np.concatenate([start, end], axis=-1)
    return corners[..., _SWAP_AXES] if target == "yxyx" else corners


@dataclasses.dataclass(frozen=True, eq=False)
class ImageBoxes:
    """One image's boxes, in pixels from its top left corner. Each array has a row a box.

    They are held as COCO writes them, in float64, so that an IoU which lies on a threshold falls
    to the same side as in COCO's own scorer.
    """

    xywh: np.ndarray
    labels: np.ndarray
    is_crowd: np.ndarray
    is_difficult: np.ndarray
    area: np.ndarray
    """What makes a box small, medium or large: width times height, unless the source says."""

    @classmethod
    def of(
        cls,
        boxes: ArrayLike,
        box_format: str,
        labels: ArrayLike = 0,
        *,
        is_crowd: ArrayLike = False,
        is_difficult: ArrayLike = False,
        area: ArrayLike | None = None,
    ) -> ImageBoxes:
        """Boxes in any format. Each other argument has one value a box, or one for all."""
        xywh = convert_boxes(boxes, box_format, "xywh").reshape(-1, 4)

        def column(name: str, values: ArrayLike, dtype: type[np.generic]) -> np.ndarray:
            array = np.asarray(values)
            if array.shape not in ((), (len(xywh),)):
                raise ValueError(f"it has {len(xywh)} boxes, and {array.size} values of {name}")
            if array.size and dtype is np.int64 and array.dtype.kind not in "iu":
                raise ValueError(f"its {name} are {array.dtype}, not whole numbers")
            return np.broadcast_to(array, len(xywh)).astype(dtype)

        return cls(
            xywh,
            column("labels", labels, np.int64),
            column("is_crowd", is_crowd, np.bool_),
            column("is_difficult", is_difficult, np.bool_),
            column("area", xywh[:, 2] * xywh[:, 3] if area is None else area, np.float64),
        )

    def __len__(self) -> int:
        return len(self.xywh)

    def __getitem__(self, rows: np.ndarray | slice) -> ImageBoxes:
        """The boxes that a mask, a slice or an array of numbers picks."""
        return ImageBoxes(**{name: values[rows] for name, values in vars(self).items()})

    @property
    def is_ignored(self) -> np.ndarray:
        """Crowds and difficult objects are neither truth nor error."""
        return self.is_crowd | self.is_difficult

    def to(self, box_format: str) -> np.ndarray:
        """Float64 (boxes, 4)."""
        return convert_boxes(self.xywh, "xywh", box_format)

    def clipped(self, size: Size) -> ImageBoxes:
        """Cut to an image of this height and width. A box inside it keeps its very numbers."""
        corners = self.to("xyxy")
        inside = np.clip(corners, 0, np.tile(size[::-1], 2))
        # x + w may pass the edge by a rounding error alone.
        is_cut = (np.abs(inside - corners) > 1e-9).any(axis=1)
        xywh = np.where(is_cut[:, None], convert_boxes(inside, "xyxy", "xywh"), self.xywh)
        area = np.where(is_cut, np.minimum(self.area, xywh[:, 2] * xywh[:, 3]), self.area)
        return dataclasses.replace(self, xywh=xywh, area=area)

    def scaled(self, size: Size, new_size: Size) -> ImageBoxes:
        """The boxes once their image of `size` is resized to `new_size`."""
        if tuple(size) == tuple(new_size):
            return self
        xywh = self.xywh * np.tile(new_size[::-1], 2) / np.tile(size[::-1], 2)
        area = self.area * (new_size[0] / size[0]) * (new_size[1] / size[1])
        return dataclasses.replace(self, xywh=xywh, area=area)

    def fractions(self, size: Size) -> np.ndarray:
        """As TFDS stores boxes: float32 `yxyx` from 0 to 1."""
        return np.clip(self.to("yxyx") / np.tile(size, 2), 0, 1).astype(np.float32)
