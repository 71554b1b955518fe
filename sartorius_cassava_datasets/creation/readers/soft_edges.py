"""Tells the shades along a mask's edges from its classes, and gives each shade a class.

Resizing, anti-aliasing and JPEG leave shades that fill no area, and that lie between the true
values, both in colour and in place. The true values are called levels here.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.creation.readers import mask_planes as planes
from sartorius_cassava_datasets.creation.readers.mask_planes import COLOUR, WHITE, Plane, ValueTally
from sartorius_cassava_datasets.io.refusals import Unsupported

LOSSLESS = "Export the masks again as PNG, without smoothing; resize them by nearest neighbour."
LEAST_CONTRAST = 32
"""Between values that are closer, shades cannot be told from classes."""
_MOST_LEVELS = 64
_NOISE = 24
_REACH = 6
"""How many pixels a shade may lie from the classes that it mixes."""


def soft_levels(tally: ValueTally) -> list[int]:
    """The levels of 8-bit masks that have soft edges; empty if all values are true ones."""
    values = [value for value, _ in tally.pixels.most_common()]
    if len(values) < 4 or any(value < 0 or WHITE < value < COLOUR for value in values):
        return []
    levels = _levels(tally, values)
    if len(levels) > _MOST_LEVELS or planes.distances(levels, levels).max() < LEAST_CONTRAST:
        return []
    others = np.array([value for value in values if value not in levels], np.int64)
    colours, is_blend = planes.rgb(others), np.zeros(len(others), bool)
    for first, second in itertools.combinations(planes.rgb(levels), 2):
        is_blend |= _along(colours, first, second)[1] < LEAST_CONTRAST
    blends = others[is_blend]
    fewest = 2 if len(levels) == 2 else len(levels) + 1
    if contrast(levels) < LEAST_CONTRAST:
        fewest = max(32, 2 * len(levels))  # Among class numbers, some classes may be thin.
    if len(blends) < fewest:
        return []
    apart = planes.distances(blends.tolist(), levels)
    middle = blends[apart.min(axis=1) > max(8, contrast(levels) / 5)].tolist()
    if middle:
        is_rare = 3 * sum(tally.pixels[value] for value in middle) < tally.pixels.total()
        is_edge = tally.share(tally.edges, middle) > 0.95
        return levels if is_rare and is_edge and tally.share(tally.slopes, middle) > 1 / 3 else []
    # A good JPEG leaves only faint noise. Beside the darkest level, that could be class numbers.
    noise = blends[apart[:, np.argmax(levels)] <= 4].tolist()
    return levels if noise and tally.share(tally.edges, noise) > 0.75 else []


def contrast(levels: Sequence[int]) -> int:
    """The distance between the two closest."""
    return int(planes.distances(levels, levels)[np.triu_indices(len(levels), 1)].min())


def rounded(levels: Sequence[int]) -> list[int]:
    """Two levels with nearly black and nearly white made exact, since noise moves them."""
    if len(levels) > 2:
        return list(levels)
    result = []
    for level, colour in zip(levels, planes.rgb(levels), strict=True):
        if colour.max() < _NOISE:
            result.append(0)
        elif colour.min() > WHITE - _NOISE:
            result.append(WHITE)
        else:
            result.append(level)
    return result


def _levels(tally: ValueTally, values: Sequence[int]) -> list[int]:
    """The values that fill areas. Beside a commoner one, a blur's tail or noise may fill a few."""
    levels = [values[0]]
    for value in values[1:]:
        inside = 1 - tally.edges[value] / tally.pixels[value]
        if inside < 0.1 or len(levels) > _MOST_LEVELS:
            continue
        if inside > 0.6 or planes.distances([value], levels).min() >= LEAST_CONTRAST:
            levels.append(value)
    if len(levels) == 1:  # Thin lines fill no area.
        farthest = values[int(planes.distances(values, levels).argmax())]
        levels.append(planes.line_colour(farthest))
    return levels


def _along(
    colours: np.ndarray, start: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far each colour is on the way from one to another, from 0 to 1, and how far off it."""
    way = (end - start).astype(np.float32)
    offsets = colours - start.astype(np.float32)
    share = (offsets @ way / (way @ way)).clip(0, 1)
    return share, np.abs(offsets - share[..., None] * way).max(axis=-1)


def cut_at_half(plane: Plane, levels: Sequence[int] = ()) -> np.ndarray:
    """Whether each pixel is nearer the second level than the first, the background.

    Without levels, whatever is bright in any channel is the mask. Raises ValueError, with a clause
    that follows "holds", if the file has a third class.
    """
    shades = plane.shades()
    start, end = levels or (0, WHITE)
    if not plane.is_lossy and not plane.has_fractions and (start, shades.max()) == (0, 1):
        return np.asarray(shades == 1)
    channels = plane.channels()
    if not levels:
        channels = channels.max(axis=2, keepdims=True)
    if channels.shape[2] == 1 and max(start, end) < COLOUR:
        share, off = (channels[..., 0] - start) / (end - start), np.zeros(1)
    else:
        share, off = _along(channels, planes.rgb(start), planes.rgb(end))
    is_mask: np.ndarray = share > 0.5
    plain = planes.is_plain(channels)
    lowest, highest = planes.neighbourhood(is_mask, 2)
    # JPEG smears colours across an edge.
    is_strange = off > np.where(lowest != highest, np.uint8(200), np.uint8(96))
    if (plain & (abs(share - 0.5) < 0.25)).any() or is_strange.sum() > 8:
        raise ValueError("a third value, where the dataset's masks are two-valued")
    if start == 0 and 0 < shades.max() < LEAST_CONTRAST:
        if plane.is_lossy:
            raise Unsupported("only dark values, which lossy WebP or JPEG has mixed up", LOSSLESS)
        if planes.neighbourhood(shades, 1)[0].any():
            raise ValueError("only dark values, where the dataset's masks are bright")
    return is_mask


def nearest_level(plane: Plane, levels: Sequence[int]) -> np.ndarray:
    """Gives each shade the nearest in colour of the levels around it.

    The nearest of all would draw a rim of 128 around an area of 255. Raises ValueError, with a
    clause that follows "holds", for shades that are no mixture of the levels around them.
    """
    values, channels = plane.shades().astype(np.int64), plane.channels()
    is_known = np.isin(values, levels)
    if max(levels) < COLOUR:  # A grey slope passes through the levels between its ends.
        lowest, highest = planes.neighbourhood(values, 1)
        is_known &= (values == lowest) | (values == highest)
    colours = np.broadcast_to(channels, (*values.shape, 3))[~is_known]
    nearest, best = np.full(len(colours), levels[0]), np.full(len(colours), np.inf)
    darkest, brightest = np.full(colours.shape, np.inf), np.full(colours.shape, -np.inf)
    for level, colour in zip(levels, planes.rgb(levels), strict=True):
        is_near = planes.neighbourhood(is_known & (values == level), _REACH)[1][~is_known]
        distance = np.where(is_near, np.square(colours - colour).sum(axis=1), np.inf)
        nearest[distance < best] = level
        best = np.minimum(best, distance)
        darkest[is_near] = np.minimum(darkest[is_near], colour)
        brightest[is_near] = np.maximum(brightest[is_near], colour)
    is_strange = np.maximum(darkest - colours, colours - brightest).max(axis=1) > WHITE / 3
    if is_strange.sum() > max(8, len(colours) / 50):
        name = planes.name_of(int(values[~is_known][is_strange][0]))
        raise ValueError(f"{name}, which is no class, and no shade between the classes around it")
    values[~is_known] = nearest
    return values
