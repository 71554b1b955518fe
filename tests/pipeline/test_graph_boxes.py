"""The graph's boxes are the loader's, which test_box_batches.py holds to their pixels."""

import numpy as np

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.tasks.boxes.image_boxes import ImageBoxes
from tests.box_toys import build_box_toy
from tests.pipeline.batches import SARTORIUS
from tests.toys import build_config


def first_batches(name, folder, preprocess, **arguments):
    arguments |= {"data_dir": folder, "preprocess": preprocess, "batch_size": 50, "split": "all"}
    graph = next(scd.eval_dataset(name, **arguments).as_numpy_iterator())
    return graph, next(iter(scd.eval_loader(name, **arguments)))


def assert_alike(graph, loader):
    assert graph.keys() == loader.keys()
    for key, expected in loader.items():
        np.testing.assert_allclose(graph[key], expected, atol=1e-5, err_msg=key, strict=True)


def test_tiles_lose_the_same_slivers_and_count_the_same_dropped_boxes(tmp_path):
    # The first two share a tile. The third leaves slivers in two tiles, and the last is a crowd.
    xywh = [[2, 1, 3, 2], [1, 2, 6, 4], [7, 5, 9, 7], [9, 0.5, 3.25, 10]]
    boxes = ImageBoxes.of(xywh, "xywh", [0, 1, 2, 0], is_crowd=[False, False, False, True])
    name = build_config(build_box_toy(tmp_path, [boxes] * 5, test=0), "original_tile8", tmp_path)
    preprocess = scd.Preprocess(
        box_format="cxcywh", min_box_visibility=0.2, max_instances=1, drop_extra_instances=True
    )
    graph, loader = first_batches(name, tmp_path, preprocess, as_supervised=True)
    assert graph[1]["num_dropped"].any() and not graph[1]["num_instances"].all()
    assert_alike(graph[1], loader[1])


def test_instances_take_the_box_format(data_dir):
    preprocess = scd.Preprocess(targets="instances", box_format="xywh")
    assert_alike(*first_batches(SARTORIUS, data_dir, preprocess))
