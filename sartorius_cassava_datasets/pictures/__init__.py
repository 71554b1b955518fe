"""Pictures of examples, drawn with Pillow."""

from sartorius_cassava_datasets.pictures.files import save_picture
from sartorius_cassava_datasets.pictures.layout import Tile, grid
from sartorius_cassava_datasets.pictures.masks import mask_picture, overlay, to_picture
from sartorius_cassava_datasets.pictures.sheet import draw_examples

__all__ = ["Tile", "draw_examples", "grid", "mask_picture", "overlay", "save_picture", "to_picture"]
