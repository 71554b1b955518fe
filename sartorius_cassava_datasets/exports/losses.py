"""Says what an export could not hold."""

from __future__ import annotations

from collections.abc import Iterator

from sartorius_cassava_datasets.exports.items import Counts, Layout
from sartorius_cassava_datasets.kinds.mask import Mask
from sartorius_cassava_datasets.kinds.schema import Schema
from sartorius_cassava_datasets.wording import counted, quoted

_CAUSES = {
    "empty_objects": ("object", "Left out for having no pixel at this size: {}."),
    "overlapped_objects": ("object", "Partly or wholly under another, as a pixel has one id: {}."),
    "hidden_objects": ("object", "Wholly under others, and so left out: {}."),
    "joined_objects": ("object", "In pieces, which one polygon must join by thin lines: {}."),
    "crowds_left_out": ("crowd", "Left out, as only the coco layout has crowds: {}."),
    "void_left_out": ("void pixel", "In no object, as the layout cannot mark them: {}."),
    "void_as_crowds": ("void pixel", "Written as a crowd of every class: {}."),
    "left_out_of_training": ("image", "Kept out of training, as related to held-out ones: {}."),
    "sparse_images": ("image", "With fewer than 5 objects, which Cellpose skips by default: {}."),
    "empty_classes": ("class folder", "Empty, so give the trainer classes.txt: {}."),
}


def describe_losses(schema: Schema, layout: Layout, counts: Counts) -> Iterator[str]:
    lost, added, pixels = counts["lost_pixels"], counts["added_pixels"], counts["pixels"]
    if lost or added:
        yield (
            f"Drawn back, the objects lose {lost:,} of their {counted(pixels, 'pixel')} "
            f"({100 * lost / pixels:.3g}%) and gain {added:,} ({100 * added / pixels:.3g}%)."
        )
    for key, (noun, sentence) in _CAUSES.items():
        if counts[key]:
            yield sentence.format(counted(counts[key], noun))
    for kind in schema.kinds:
        if kind.SPATIAL and kind is not layout.spatial:
            yield f"Left out, as the layout holds one target: the feature {quoted(kind.feature)}."
    if layout.HOLDS_MASKS and isinstance(layout.spatial, Mask) and layout.spatial.has_void:
        yield f"In the masks, {layout.spatial.void} is void: have the trainer's loss ignore it."
