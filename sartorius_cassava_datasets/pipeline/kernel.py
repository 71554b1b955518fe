"""Carries out a `Plan` with OpenCV, straight into a batch's arrays.

Pixels stay uint8 until they are scaled, and every long call releases the interpreter's lock.
"""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.geometry.resizing import ImageResizer, resize_mask
from sartorius_cassava_datasets.pipeline.plans import Mix, Plan

_DENSITIES = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)


def paint_image(pixels: np.ndarray, plan: Plan, scaling: tuple[Any, Any], out: np.ndarray) -> None:
    """`pixels` are cut to the plan's window already. `scaling` is from `scaling_terms`."""
    size = out.shape[0], out.shape[1]
    if plan.window is None:
        pixels = _crop(ImageResizer(pixels, "bilinear").resize(*plan.resized), plan.corner, size)
        _finish(pixels, plan, scaling, out)
        return
    height, width = pixels.shape[:2]
    if plan.stains is not None or plan.colors is not None or height > size[0] or width > size[1]:
        _finish(cv2.resize(pixels, size[::-1]), plan, scaling, out)
        return
    # It has fewer pixels before its resize, and OpenCV enlarges floats in half the time of bytes.
    shape = (width, height) if plan.swap else (height, width)
    _finish(pixels, plan, scaling, small := np.empty((*shape, out.shape[2]), np.float32))
    if out.dtype == np.uint8:
        cv2.convertScaleAbs(cv2.resize(small, size[::-1]), out)
    else:
        cv2.resize(small, size[::-1], out)


def _finish(pixels: np.ndarray, plan: Plan, scaling: tuple[Any, Any], out: np.ndarray) -> None:
    pixels = _orient(pixels, plan)
    if plan.stains is not None:
        pixels = _restain(pixels, plan.stains)
    if plan.colors is not None:
        pixels = _recolor(pixels, plan.colors)
    if pixels.size < out.size:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    _scale(pixels.reshape(len(out), -1), *scaling, plan.window is None, out.reshape(len(out), -1))


def paint_mask(mask: np.ndarray, plan: Plan, out: np.ndarray) -> None:
    size = out.shape[0], out.shape[1]
    mask = _crop(resize_mask(mask, *plan.resized), plan.corner, size)
    out[:] = _orient(mask, plan).reshape(out.shape)


def paint_valid_pixels(plan: Plan, out: np.ndarray) -> None:
    filled = _crop(np.ones((*plan.extent, 1), np.uint8), (0, 0), (out.shape[0], out.shape[1]))
    out[:] = _orient(filled, plan).reshape(out.shape)


def mix_images(images: np.ndarray, mix: Mix) -> None:
    y, x, height, width = mix.box
    parts = images[:, y : y + height, x : x + width] if mix.pastes else images
    # In place and from the last row up, so that each partner is still unmixed.
    partners, own = [parts[-1].copy(), *parts[:-1]], float(mix.own)
    for part, partner in zip(parts[::-1], partners[::-1], strict=True):
        if mix.pastes:
            part[:] = partner
        else:
            cv2.addWeighted(part, own, partner, 1 - own, 0, part)


def _crop(pixels: np.ndarray, corner: Size, size: Size) -> np.ndarray:
    cut = pixels[corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]
    if cut.shape[:2] == size:
        return cut
    below, beside = size[0] - cut.shape[0], size[1] - cut.shape[1]
    return cv2.copyMakeBorder(cut, 0, below, 0, beside, cv2.BORDER_CONSTANT)


def _orient(pixels: np.ndarray, plan: Plan) -> np.ndarray:
    if plan.mirror_x or plan.mirror_y:
        pixels = cv2.flip(pixels, -1 if plan.mirror_x and plan.mirror_y else int(plan.mirror_x))
    return cv2.transpose(pixels) if plan.swap else pixels


def _scale(rows: np.ndarray, offset: Any, divisor: Any, exactly: bool, out: np.ndarray) -> None:
    """Multiplying is twice as quick as dividing, and may differ from it in the last bit."""
    if out.dtype == np.uint8:
        out[:] = rows
    elif offset.ndim:
        width = rows.shape[1]
        np.divide(np.subtract(rows, offset[:width], out), divisor[:width], out)
    elif exactly and offset:
        np.divide(np.subtract(rows, offset, out), divisor, out)
    elif exactly:
        np.divide(rows, divisor, out)
    else:
        scale = 1 / float(divisor)
        cv2.addWeighted(rows, scale, rows, 0, -float(offset) * scale, out, cv2.CV_32F)


def _restain(pixels: np.ndarray, stains: np.ndarray) -> np.ndarray:
    light = cv2.exp(cv2.transform(cv2.LUT(pixels, _DENSITIES), -stains.T))
    return cv2.addWeighted(light, 256, light, 0, -1, dtype=cv2.CV_8U)


def _recolor(pixels: np.ndarray, colors: np.ndarray) -> np.ndarray:
    matrix = colors.T.copy()
    matrix[:, -1] *= sum(cv2.sumElems(pixels)) / pixels.size
    return cv2.transform(pixels, matrix)
