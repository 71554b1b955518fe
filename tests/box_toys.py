"""Small datasets of boxes, from a hand-written builder."""

from sartorius_cassava_datasets.tasks.boxes.box_storing import box_features
from sartorius_cassava_datasets.tasks.boxes.image_boxes import ImageBoxes
from tests.toys import build_toy

CLASSES = ("cat", "dog", "bird")


def some_boxes(number):
    """Image `number` has `number % 4` boxes in 12 x 16. A third one is a crowd or difficult."""
    count = number % 4
    return ImageBoxes.of(
        [[1, 2, 6, 4], [7, 5, 9, 7], [number % 5, 0.5, 3.25, 10]][:count],
        "xywh",
        [(number + place) % 3 for place in range(count)],
        is_crowd=[False, False, number % 8 == 3][:count],
        is_difficult=[False, False, number % 8 == 7][:count],
    )


def build_box_toy(data_dir, boxes=None, classes=CLASSES, images=None, **attributes):
    """Builds an image for each `ImageBoxes`: noise of 12 x 16, or `images`. Gives the name."""
    train = [{"objects": each} for each in boxes or map(some_boxes, range(10))]
    for example, image in zip(train, images or (), strict=False):
        example["image"] = image
    return build_toy(data_dir, box_features(classes), train, **attributes)
