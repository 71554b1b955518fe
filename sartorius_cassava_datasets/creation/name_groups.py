"""Finds what only the files' names tie together: a video's frames, and Roboflow's copies."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence

from sartorius_cassava_datasets.creation.other_splits import test_names
from sartorius_cassava_datasets.creation.readers.target_reader import Decision
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.table_labels import group_key
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.wording import counted

ORIGIN = "file_origin"
"""The feature that holds the video or the picture from which an image comes."""
COPIES, VIDEOS = "copies", "videos"

_COPY = re.compile(r"(.+?)(_(jpe?g|png|bmp|webp|tiff?))*\.rf\.[0-9a-z]{6,}.*", re.IGNORECASE)
_FRAME = re.compile(
    r"(.+[._](?:mp4|mov|avi|mkv|webm|m4v|mpe?g|wmv|mts))[-_#.]*(?:frame[-_]?|t=)?[0-9.]+"
    r"|(.+?)[-_. ]frame[-_ ]?[0-9]+"
    r"|(.*?(?<![a-z])(?:video|vid|clip|seq|sequence|mvi)[-_]?[0-9]+)[-_]+(?:img|f)?[0-9]+",
    re.IGNORECASE,
)
_BARE_FRAME = re.compile(r"frame[-_ ]?[0-9]+", re.IGNORECASE)
_VIDEO_FOLDER = re.compile(
    r"(.*[-_ ])?(video|vid|clip|seq|sequence|mvi)[-_ ]?[0-9]+", re.IGNORECASE
)
_NOT_A_VIDEO = re.compile(r"images?|jpegimages|img1?|frames|train|val|valid|test", re.IGNORECASE)


def origin_of(name: str, grouping: str) -> str:
    """The video or the picture that a file's name tells of; "" if it tells of none."""
    *folders, stem = id_stem(name).split("/")
    copy = _COPY.fullmatch(stem)
    picture = copy[1] if copy else ""
    if grouping != VIDEOS:
        return picture
    if frame := _FRAME.fullmatch(picture or stem):
        return next(filter(None, frame.groups()))
    # A video may be cut across train/ and valid/, so those folders do not count.
    own_folders = [folder for folder in folders if not _NOT_A_VIDEO.fullmatch(folder)]
    # MOT keeps each video's frames in an img1/.
    if own_folders and (_VIDEO_FOLDER.fullmatch(own_folders[-1]) or folders[-1] == "img1"):
        return "/".join(own_folders)
    if _BARE_FRAME.fullmatch(picture or stem):
        return "/".join([*own_folders, "frames"])
    return picture


def choose_grouping(inputs: SourceImages, num_folds: int, *, finds_videos: bool) -> str:
    """What the names keep in one fold, where no column groups the images."""
    arguments = inputs.arguments
    names = [entry.name for entry in inputs.entries if entry.image]
    pictures = [origin_of(name, COPIES) for name in names]
    counts = collections.Counter(filter(None, pictures) if arguments.near_duplicates else ())
    copied = {picture for picture, count in counts.items() if count > 1}
    if arguments.group:
        _refuse_copies_without_group(inputs, arguments.group, copied)
        return ""
    videos = [origin_of(name, VIDEOS) for name in names] if finds_videos else pictures
    if arguments.group is None and videos != pictures:
        count = len(set(videos) - {""}) + videos.count("")
        if count < num_folds <= len(names):
            fewer = f"--num-folds {count} (num_folds=) gives fewer folds. " if count > 1 else ""
            raise DataError(
                f"By their names, such as {quoted(names[0], 200)}, the images of "
                f"{inputs.images.path} are the frames of {counted(count, 'video')}. Those should "
                f"stay in one fold each, and cannot fill {num_folds}. {fewer}--no-group "
                "(group=False) parts them, so scores on another video may be lower than yours."
            )
        return VIDEOS
    return COPIES if copied else ""


def _refuse_copies_without_group(inputs: SourceImages, group: str, copied: set[str]) -> None:
    """The column keeps a picture's copies together only where it is filled."""
    for entry in inputs.entries if copied else ():
        is_grouped = any(group_key(row[group]) for row in entry.rows)
        if not is_grouped and origin_of(entry.name, COPIES) in copied:
            raise DataError(
                f"{inputs.describe(group)} gives no group to {quoted(entry.name, 200)}, one of "
                "Roboflow's copies of a picture, which must stay in one fold. Fill it in, or group "
                "by the files' names alone with --no-group (group=False)."
            )


def overlap_decisions(inputs: SourceImages, grouping: str) -> list[Decision]:
    """Tells of test images that come from the video or the picture of a training image."""
    grouping = grouping or COPIES
    trained = {origin_of(entry.name, grouping) for entry in inputs.entries} - {""}
    names = test_names(inputs) if trained else []
    if not (shared := [name for name in names if origin_of(name, grouping) in trained]):
        return []
    choice = (
        f"as the source chose it, though by their names {len(shared):,} of {len(names):,}, such as "
        f"{quoted(shared[0], 200)}, share a video or a picture with training images. A score on "
        "it may be too high: go by the folds"
    )
    return [Decision("test split", choice)]


def grouping_decision(names: Sequence[str], grouping: str) -> Decision:
    origins = sorted({origin_of(name, grouping) for name in names} - {""}) or [""]
    if grouping == VIDEOS:
        what, override = "video or picture", "--no-group (group=False)"
    else:
        what, override = "picture that Roboflow copied", "--no-near-duplicates"
    choice = f"the {what} in a file's name: {len(origins):,}, such as {quoted(origins[0], 100)}"
    return Decision("group", choice, override)
