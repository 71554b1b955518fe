"""Traces a mask as one polygon that every trainer draws back alike.

Trainers disagree on what a polygon covers. Ultralytics rounds its corners down and includes the
outline, while pycocotools takes the pixels whose centres are inside. A path along the pixels' edges
and a little within them gives the same pixels by both rules. Contour libraries trace through the
centres or between them, which is right by one rule only.

A hole or a further piece is reached by a path of no width, there and back.
"""

from __future__ import annotations

import collections
import itertools

import numpy as np
from PIL import Image, ImageDraw

_INSET = 0.1


def outline(mask: np.ndarray) -> np.ndarray:
    """The (x, y) corners of one polygon around a boolean mask that is not empty."""
    path, *others = sorted(_pieces(mask), key=len, reverse=True)
    for piece in others:
        path = _joined(path, piece)
    return path[:, ::-1] // 2 + np.where(path[:, ::-1] % 2, 1 - _INSET, _INSET)


def drawn(polygon: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels that Ultralytics takes a polygon to cover."""
    image = Image.new("1", (shape[1], shape[0]))
    corners = polygon.astype(int).ravel().tolist()
    draw = ImageDraw.Draw(image)
    draw.polygon(corners, fill=1)
    draw.line(corners + corners[:2], fill=1)
    return np.asarray(image)


def _corners(mask: np.ndarray) -> np.ndarray:
    """Where the outline turns, as sorted (y, x) in half pixels: each is a quarter of a pixel."""
    height, width = mask.shape
    padded = np.zeros((height + 2, width + 2), bool)
    padded[1:-1, 1:-1] = mask
    turns = np.empty((2 * height, 2 * width), bool)
    for low, right in itertools.product((0, 1), repeat=2):
        rows, columns = slice(2 * low, 2 * low + height), slice(2 * right, 2 * right + width)
        upright, beside = padded[rows, 1:-1], padded[1:-1, columns]
        convex, concave = ~(upright | beside), upright & beside & ~padded[rows, columns]
        turns[low::2, right::2] = mask & (convex | concave)
    return np.argwhere(turns)


def _pieces(mask: np.ndarray) -> list[np.ndarray]:
    """A closed path for each piece, through its holes. Pixels that share a corner are joined."""
    corners = _corners(mask)
    # Along any row or column, the sides join the first corner to the second, the third to the
    # fourth, and so on.
    keys = corners[:, 1] * 2 * len(mask) + corners[:, 0]
    by_column = np.argsort(keys)
    keys, upright = keys[by_column], np.empty_like(by_column)
    upright[by_column] = by_column.reshape(-1, 2)[:, ::-1].ravel()
    points = [(y, x) for y, x in corners.tolist()]
    numbers = {point: number for number, point in enumerate(points)}
    across = [
        numbers.get((y + y % 2 * 2 - 1, x + x % 2 * 2 - 1), n) for n, (y, x) in enumerate(points)
    ]

    holes: dict[tuple[int, int], list[tuple[int, int]]] = collections.defaultdict(list)
    outer, seen = [], set()
    for first in range(0, len(points), 2):
        loop, at = [], first
        while at // 2 not in seen:
            seen.add(at // 2)
            turn = across[at ^ 1]
            loop += [at, at ^ 1, turn, upright[turn]]
            at = across[upright[turn]]
        path = [points[number] for number, _ in itertools.groupby(loop)]
        y, x = points[first]
        if path and y % 2:  # It starts on a pixel's lower side, so it is a hole's.
            # Going left stays within the object, up to a side of a loop that was found before.
            left = 2 * np.flatnonzero(np.append(True, ~mask[y // 2, : x // 2]))[-1]
            entry = points[by_column[np.searchsorted(keys, left * 2 * len(mask) + y)]]
            holes[entry] += [(y, left), *path, path[0], (y, left), entry]
        elif path:
            outer.append(path)

    pieces = []
    for path in outer:
        waiting, whole = path[::-1], []
        while waiting:
            whole.append(waiting.pop())
            waiting += holes.pop(whole[-1], [])[::-1]
        pieces.append(np.array([point for point, _ in itertools.groupby(whole)]))
    return pieces


def _joined(path: np.ndarray, piece: np.ndarray) -> np.ndarray:
    """Joins them at their nearest corners, with level and upright sides, which all draw alike."""
    entry = int(np.argmin([np.abs(path - corner).sum(axis=1).min() for corner in piece]))
    leaving = int(np.abs(path - piece[entry]).sum(axis=1).argmin())
    bend = [[path[leaving, 0], piece[entry, 1]]]
    around = piece[entry:], piece[: entry + 1]
    return np.concatenate([path[: leaving + 1], bend, *around, bend, path[leaving:]])
