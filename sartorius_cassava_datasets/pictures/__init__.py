"""Pictures of examples, drawn with Pillow."""

from sartorius_cassava_datasets.pictures.example_sheet import draw_examples
from sartorius_cassava_datasets.pictures.output_files import save_picture
from sartorius_cassava_datasets.pictures.overlays import mask_picture, overlay, to_picture
from sartorius_cassava_datasets.pictures.picture_grid import Tile, grid

__all__ = ["Tile", "draw_examples", "grid", "mask_picture", "overlay", "save_picture", "to_picture"]
