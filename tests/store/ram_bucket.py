"""A stand-in for Google's buckets. Importing it teaches `etils.epath` the `ram://` paths."""

import contextlib
import glob
import io
import os
import sys

from etils import epath
from etils.epath import backend, gpath


class _RamBackend(backend._TfBackend):
    """TensorFlow finds anything there that begins with the name, and lists only what was made."""

    def exists(self, path):
        return bool(self.gfile.glob(glob.escape(os.fspath(path))))

    def isdir(self, path):
        return self.exists(path) and super().isdir(path)

    @contextlib.contextmanager
    def open(self, path, mode):
        """Unlike a bucket's, its files cannot `tell` their position while they are written."""
        with super().open(path, mode) as file:
            if mode != "wb":
                yield file
                return
            yield (buffer := io.BytesIO())
            file.write(buffer.getvalue())

    def mkdir(self, path, **options):
        self.makedirs(path, exist_ok=True)

    def makedirs(self, path, **_):
        folder = RamPath(path)
        for part in (*reversed(folder.parents[:-2]), folder):
            if not self.exists(part):
                self.gfile.mkdir(os.fspath(part))


_RAM_BACKEND = _RamBackend()


@epath.register_path_cls("ram://")
class RamPath(gpath.PosixGPath):
    """TensorFlow's file system in memory. It goes through the same calls as Google's buckets."""

    def __new__(cls, *parts):
        return super().__new__(cls, *_rooted(parts))

    def __init__(self, *parts):
        if sys.version_info >= (3, 12):  # Before, pathlib parsed in `__new__`.
            super().__init__(*_rooted(parts))

    @property
    def _uri_scheme(self):
        return "ram" if self.parts[:2] == ("/", "ram") else None

    @property
    def _backend(self):
        return _RAM_BACKEND


def _rooted(parts):
    return [os.fspath(part).replace("ram://", "/ram/", 1) for part in parts]
