"""Where the user says that files are: a file, a folder, a zip or a pattern."""

from __future__ import annotations

import functools
import os
import posixpath
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from sartorius_cassava_datasets.errors import SourceNotFound
from sartorius_cassava_datasets.io.buckets import no_such_bucket
from sartorius_cassava_datasets.io.containers.container_source import format_of
from sartorius_cassava_datasets.io.dicom_headers import is_dicom_image
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.ids import ARRAYS_AND_SLIDES, id_stem
from sartorius_cassava_datasets.io.paths import PathLike, is_local, to_path
from sartorius_cassava_datasets.io.sample_submission import find_sample
from sartorius_cassava_datasets.io.sources import FolderSource, Source, ZipSource, is_system_file

CHANNEL, STUDY = "{channel}", "{study}"

_WILDCARDS = re.compile(r"(\{id\}|\{channel\}|\{study\}|\*\*/|\*)")
_SCANS = (".dcm", ".dicom")
_WORD_END = re.compile(r"[-_. ]|$")


def absolute(path: PathLike) -> str:
    """A path as absolute text, with forward slashes."""
    return os.fspath(to_path(path)).replace(os.sep, "/")


def common_root(paths: Sequence[str], *, describes_itself: bool = False) -> str:
    """The deepest folder or zip above all these absolute paths; empty if there is none.

    It is one of the paths only where that is the download: it holds the sample submission, or
    `describes_itself` as a YOLO dataset does, with no sample beside it.
    """
    parts = []
    for names in zip(*(_split(path)[0].split("/") for path in paths), strict=False):
        if len(set(names)) > 1:
            break
        parts.append(names[0])
    if "/".join(parts) in paths and not _has_sample("/".join(parts)):
        is_download = describes_itself and not _has_sample("/".join(parts[:-1]))
        if not is_download:
            parts.pop()
    while len(parts) > 1 and not to_path("/".join(parts)).exists():  # It is inside a zip.
        parts.pop()
    top = "/".join(parts)
    if format_of(top) and to_path(top).is_file() and not top.lower().endswith(".zip"):
        # The paths name arrays or columns in it.
        parts.pop()
    return "/".join(parts) if parts and not parts[-1].endswith(":") and parts[-1] else ""


def _has_sample(folder: str) -> bool:
    source = whole_source(folder)
    return source is not None and find_sample(source) is not None


def relative(path: str, root: str) -> str:
    """An absolute path as seen from `root`, which is empty if the paths share no folder."""
    if path == root:
        return "."
    return path.removeprefix(f"{root}/") if root else path


def relocated(root: str, source: str, paths: Sequence[str]) -> str:
    """Where `root` is in another source. That may be the whole download, and `root` part of it."""
    if source == root:
        return root
    parts, tops = root.split("/"), {_unzipped(path.partition("/")[0]) for path in paths}
    for start in range(len(parts), 0, -1):
        place = "/".join([source, *parts[start:]])
        opened, inner = open_source(place)
        names = list(map(_unzipped, opened.files(inner) or ()))
        shards = (_regex(top).fullmatch(name) for top in tops if format_of(top) for name in names)
        if tops.intersection(names) or any(shards):
            return place
    parent, _, name = source.rpartition("/")
    # All that is read may lie in one folder of `root`, and `source` be that folder.
    return parent if tops == {_unzipped(name)} else source


def _split(path: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the pattern after it."""
    if not (wildcard := _WILDCARDS.search(path)):
        return path, ""
    cut = path.rfind("/", 0, wildcard.start())
    return path[:cut], path[cut + 1 :]


def _unzipped(path: str) -> str:
    return re.sub(r"\.zip(?=/|$)", "", path)


def open_source(path: str) -> tuple[Source, str]:
    """A source that holds an absolute path, which may lead into a zip, and the path in it."""
    existing, rest = path, ""
    while not to_path(existing).exists() and existing.count("/") > 1:
        if not is_local(existing) and existing.count("/") == 2:
            raise no_such_bucket(existing)
        existing, _, name = existing.rpartition("/")
        rest = f"{name}/{rest}".rstrip("/")
    if to_path(existing).is_dir() or not to_path(existing).exists():
        return FolderSource(existing), _unzipped(rest)
    if rest or existing.lower().endswith(".zip"):
        return ZipSource(existing), _unzipped(rest)
    folder, _, name = existing.rpartition("/")
    return FolderSource(folder or "/"), name


def whole_source(root: str) -> Source | None:
    """The top of a download, where its sample submission is."""
    if not root:
        return None
    source, inner = open_source(root)
    return None if inner else source


def open_file(path: str) -> File:
    """A table or a COCO file, which may be the one file of a zip."""
    source, inner = open_source(path)
    if not inner:
        names = [name for name in source.walk() if not is_system_file(name)]
        if len(names) == 1:
            inner = names[0]
    try:
        source.stamp(inner)
    except OSError:
        raise SourceNotFound(f"There is no file {path}. Check the path.") from None
    return File(source, inner)


class Place:
    """The images in a folder or zip, at any depth, or those that a pattern matches.

    Their names are their paths below `folder`. A pattern has `{id}`, `{study}`, `{channel}`, `*`
    and `**/`; brackets are plain text.
    """

    def __init__(self, path: str) -> None:
        self.path = path.removesuffix("/.")
        self.folder, self.pattern = _split(self.path)
        self._start = _unzipped(self.folder) + "/"
        self.own_id: Callable[[File], str] | None = None
        """Reads an image's id from the image itself. Where that is empty, its name gives it."""

    @functools.cached_property
    def _opened(self) -> tuple[Source, str]:
        source, inner = open_source(self.folder)
        if source.files(inner) is None:
            what = "is not a folder or a zip" if to_path(self.folder).exists() else "does not exist"
            raise SourceNotFound(f"{self.folder} {what}. Check the path, or unpack the download.")
        return source, inner

    @functools.cached_property
    def _listed(self) -> list[str]:
        source, inner = self._opened
        names = (path.removeprefix(inner).lstrip("/") for path in source.walk(inner))
        return [name for name in names if not is_system_file(name) and self._matches(name)]

    @functools.cached_property
    def names(self) -> list[str]:
        return _without_companions([name for name in self._listed if self._is_image(name)])

    @property
    def other_names(self) -> list[str]:
        """The files that are not images."""
        names = set(self.names)
        return [name for name in self._listed if name not in names]

    def _is_image(self, name: str) -> bool:
        """By its extension. Scanners write DICOM without one, as IM0001 or under a UID."""
        if id_stem(name) != name:
            return True
        _, dot, extension = name.rpartition("/")[2].rpartition(".")
        return not (dot and extension[:1].isalpha()) and is_dicom_image(self.file(name))

    def file(self, name: str, table: str | None = None, row: int | None = None) -> File:
        source, inner = self._opened
        return File(source, f"{inner}/{name}" if inner else name, table, row)

    def parts(self, name: str) -> Mapping[str, Sequence[File]]:
        """The files of an image, by the name of their channel; under "" if channels have none."""
        return {"": [self.file(name)]}

    def match(self, name: str, channels: tuple[str, ...] = ()) -> re.Match[str] | None:
        """What the placeholders stand for in a file's name. `{channel}` is one of `channels`."""
        return _regex(self.pattern, None, channels).fullmatch(name)

    def study_in(self, name: str) -> str:
        """What `{study}` stands for."""
        match = self.match(name)
        assert match
        return match["study"]

    def same_as(self, other: Place) -> bool:
        """Whether both name the same files, zipped or not."""
        return (self._start, self.pattern) == (other._start, other.pattern)

    def encloses(self, other: Place) -> bool:
        """Whether the other is a part of this one: a folder inside it, or a pattern in it."""
        if other._start == self._start:
            return bool(other.pattern) and (not self.pattern or set(other.names) < set(self.names))
        return other._start.startswith(self._start)

    def without(self, names: Sequence[str], other: Place) -> list[str]:
        """Leaves out the files of a pattern, or of a folder inside this one."""
        if not other.pattern and not self.encloses(other):
            return list(names)
        return [name for name in names if not other._holds(self._start + name)]

    def id_in(self, name: str, known: Container[str] | None = None) -> str:
        """What `{id}` stands for, else the file's name. Of several, a known one wins."""
        if self.own_id and (own := self.own_id(self.file(name))):
            return own
        ids = self._possible_ids(name)
        first = next(ids, name.rpartition("/")[2])
        if known is None or id_stem(first) in known:
            return first
        return next((text for text in ids if id_stem(text) in known), first)

    @property
    def has_several_files(self) -> bool:
        """Whether the pattern lets an id have more than one file."""
        return "*" in id_stem(self.pattern.partition("{id}")[2]).removesuffix(".*")

    def _holds(self, path: str) -> bool:
        return path.startswith(self._start) and self._matches(path[len(self._start) :])

    def _matches(self, name: str) -> bool:
        return not self.pattern or bool(self.match(name))

    def _possible_ids(self, name: str) -> Iterator[str]:
        """What `{id}` may stand for, longest first: "a_1" or "a" for "a_1_2.png" in "{id}_*"."""
        longest = None
        while "{id}" in self.pattern and longest != 0:
            if not (match := _regex(self.pattern, longest).fullmatch(name)):
                return
            yield match["id"]
            longest = len(match["id"]) - 1


def _without_companions(names: list[str]) -> list[str]:
    """Leaves out the arrays, slides and scans that accompany pictures, as masks or originals do.

    Where those that are not named after a picture outnumber the pictures, these are only previews.
    """
    has_scans = any(name.lower().endswith(_SCANS) for name in names)

    def may_accompany(name: str) -> bool:
        is_bare_scan = id_stem(name) == name or name.lower().endswith((".dic", ".ima"))
        return name.lower().endswith(ARRAYS_AND_SLIDES) or (is_bare_scan and not has_scans)

    others = set(filter(may_accompany, names))
    if not others:
        return names
    pictures = [name for name in names if name not in others]
    stems = {id_stem(posixpath.basename(name)) for name in pictures}
    unrelated = sum(
        stems.isdisjoint(file[: end.start()] for end in _WORD_END.finditer(file))
        for file in map(posixpath.basename, others)
    )
    return pictures if len(pictures) >= unrelated else names


@functools.cache
def _regex(
    pattern: str, longest_id: int | None = None, channels: tuple[str, ...] = ()
) -> re.Pattern[str]:
    """A pattern as a regular expression, whose group `id` has at most `longest_id` characters."""
    groups = {
        "id": f"[^/]{{1,{longest_id or ''}}}",
        "study": "[^/]+",
        "channel": "|".join(map(re.escape, channels)) or "[^/]+",
    }
    meanings = {f"{{{name}}}": f"(?P={name})" for name in groups}
    meanings |= {"**/": "(?:.*/)?", "*": "[^/]*"}
    pieces = _WILDCARDS.split(_unzipped(pattern))
    text = "".join(meanings.get(piece) or re.escape(piece) for piece in pieces)
    for name, group in groups.items():
        text = text.replace(f"(?P={name})", f"(?P<{name}>{group})", 1)
    # Cameras write .JPG. A pattern that ends at a folder takes all that is in it.
    return re.compile(text + "(?:/.*)?", re.IGNORECASE)
