"""Calls a PyTorch module on NumPy batches. PyTorch is imported only where the caller has one."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import torch
    from typing_extensions import TypeIs

ModelBatch = np.ndarray | Mapping[str, np.ndarray]
"""The images, or a dict of them and the tabular inputs."""

_CLASS_COUNTS = {
    "GeneralizedRCNN": "roi_heads.box_predictor.cls_score.out_features",
    "RetinaNet": "head.classification_head.num_classes",
    "FCOS": "head.classification_head.num_classes",
    "SSD": "head.classification_head.num_columns",
}
"""Where each family of torchvision's detectors says how many classes it has."""


def is_module(model: object) -> TypeIs[torch.nn.Module]:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def is_detector(model: object) -> bool:
    """Whether it is one of torchvision's detectors, all of which take their channels first."""
    return _family(model) is not None


def detector_classes(model: object) -> int | None:
    """How many classes a torchvision detector has, any background among them."""
    if (family := _family(model)) is None:
        return None
    for name in _CLASS_COUNTS[family].split("."):
        model = getattr(model, name, None)
    return model if isinstance(model, int) else None


def _family(model: object) -> str | None:
    for base in type(model).__mro__:
        if base.__module__.startswith("torchvision.") and base.__name__ in _CLASS_COUNTS:
            return base.__name__
    return None


def call_module(module: torch.nn.Module, batch: ModelBatch) -> object:
    """Its mode is put back after each batch, since the caller may train between two outputs."""
    import torch

    tensors = itertools.chain(module.parameters(), module.buffers())
    weight = next((tensor for tensor in tensors if tensor.is_floating_point()), None)
    given: torch.Tensor | dict[str, torch.Tensor]
    if isinstance(batch, Mapping):
        given = {name: _tensor(array, weight) for name, array in batch.items()}
    else:
        given = _tensor(batch, weight)
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.eval()
        with torch.no_grad():
            return module(given)
    except RuntimeError as error:
        images = given["image"] if isinstance(given, dict) else given
        error.add_note(
            f"predict gave the module images of {tuple(images.shape)}. "
            "channels_first=True makes them (batch, channels, height, width)."
        )
        raise
    finally:
        module.train(modes[0][1])
        for part, training in modes:  # Some parts may have been frozen.
            part.training = training


def _tensor(array: np.ndarray, weight: torch.Tensor | None) -> torch.Tensor:
    """On the weight's device, and with its precision."""
    import torch

    if array.dtype.name == "bfloat16":  # PyTorch cannot take over NumPy's.
        tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(array)
    if weight is None:
        return tensor
    return tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else None)
