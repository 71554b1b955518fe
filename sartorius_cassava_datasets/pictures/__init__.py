"""Pictures of examples, drawn with Pillow."""

from sartorius_cassava_datasets.pictures.layout import Tile, grid
from sartorius_cassava_datasets.pictures.masks import mask_picture, overlay, to_picture

__all__ = ["Tile", "grid", "mask_picture", "overlay", "to_picture"]
