"""What happens to the pixels of training examples, in numbers. Both ways of feeding follow it."""

from __future__ import annotations

from typing import Any, NamedTuple


class Plan(NamedTuple):
    """The steps in their order. A field is None where the pipeline never takes that step.

    The values are tensors as `View.plan` draws them, and lists or arrays in the kernel.
    """

    ratio: Any = None
    """A JPEG is decoded at one over this scale."""
    window: Any = None
    """The (y, x, height, width) of the decoded image that an Inception crop keeps."""
    resized: Any = None
    corner: Any = None
    extent: Any = None
    """The height and width of what is not padding."""
    mirror_x: Any = None
    mirror_y: Any = None
    swap: Any = None
    stains: Any = None
    """A 4 x 3 matrix that takes a pixel's optical densities, with a 1 after them, to new ones."""
    colors: Any = None
    """The same for a pixel's channels, with the image's mean after them."""


class Mix(NamedTuple):
    """How each of a batch's finished images is mixed with the one before it."""

    own: Any
    """The part of the result that is the row's own."""
    pastes: Any
    """True for CutMix, which takes `box` from the partner. MixUp blends the whole images."""
    box: Any
    """(y, x, height, width)."""
