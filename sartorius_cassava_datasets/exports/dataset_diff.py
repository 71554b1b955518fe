"""What changed between two datasets, or two versions of one."""

from __future__ import annotations

import dataclasses

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.store.configs import TRAIN
from sartorius_cassava_datasets.store.dataset_folders import find_any_config
from sartorius_cassava_datasets.store.manifest import ExampleRow, read_source_record
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.protocols.storing import Moved
from sartorius_cassava_datasets.tasks.task import Task
from sartorius_cassava_datasets.wording import listed

_MEANINGS = {
    "added": "only in the second",
    "removed": "only in the first",
    "relabelled": "with another label or value",
    "repainted": "with another mask or other objects",
    "moved": "in another fold or split",
    "replaced": "with another file, and the same masks",
}


@dataclasses.dataclass(frozen=True)
class Diff:
    """The sorted ids of the images that changed. One can be in several of the last four lists."""

    first: str
    second: str
    added: list[str]
    removed: list[str]
    relabelled: list[str]
    repainted: list[str]
    moved: list[str]
    replaced: list[str]

    def to_dict(self) -> dict[str, object]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        lines = [f"From {self.first} to {self.second}:"]
        for key, meaning in _MEANINGS.items():
            ids = getattr(self, key)
            line = f"{len(ids):>8,}  {key} ({meaning})"
            if ids:
                shown = [text if text.isprintable() else ascii(text) for text in ids]
                line += f": {listed(shown)}"
            lines.append(line)
        return "\n".join(lines)


class _Side:
    """One of the two datasets, with its images by split and id. All folds count as `train`."""

    def __init__(self, name: str, data_dir: PathLike | None) -> None:
        self.prepared = prepared = Prepared.open(find_any_config(name, data_dir))
        if prepared.schema is None:
            raise UsageError(f"{name} was imported, so its records have no ids to compare by.")
        prepared.schema.check_imported()
        self.tasks = prepared.schema.tasks
        self.rows = {
            (TRAIN if row.group >= 0 else row.split, row.image_id): row for row in prepared.examples
        }
        record = read_source_record(prepared.path, prepared.manifest)
        self.digests = {key: record["/".join(key)][0] for key in self.rows}

    def truth(self, row: ExampleRow, *, spatial: bool) -> list[object]:
        """What an image's masks and objects say, or else its other targets, ready to compare."""
        if not self.prepared.has_truth(row):  # Its blank value is NaN, which equals nothing.
            return []
        return [
            self._identity(task, row) for task in self.tasks if spatial == isinstance(task, Moved)
        ]

    def _identity(self, task: Task, row: ExampleRow) -> object:
        stored = self.prepared.read(row.index, task.truth_features) if task.truth_features else {}
        size = (row.height, row.width)
        return task.identity({**stored, "original_size": size, "class_name": row.class_name})


def diff(first: str, second: str, data_dir: PathLike | None = None) -> Diff:
    """Compares images by id. Classes are compared by name, and masks at their original size.

    So the two may be at different resolutions, and a name without a config takes any prepared one.
    """
    a, b = _Side(first, data_dir), _Side(second, data_dir)
    pairs = [(key, key) for key in a.rows if key in b.rows]
    # What is left may have changed its split, as a test image does once it is labelled.
    gone = {key[1]: key for key in a.rows if key not in b.rows}
    new = {key[1]: key for key in b.rows if key not in a.rows}
    pairs += [(gone.pop(image_id), new.pop(image_id)) for image_id in gone.keys() & new.keys()]
    changed_ids: dict[str, set[str]] = {key: set() for key in _MEANINGS}
    changed_ids |= {"added": set(new), "removed": set(gone)}
    for key_a, key_b in pairs:
        row_a, row_b = a.rows[key_a], b.rows[key_b]
        repainted = a.truth(row_a, spatial=True) != b.truth(row_b, spatial=True)
        changes = {
            "relabelled": a.truth(row_a, spatial=False) != b.truth(row_b, spatial=False),
            "repainted": repainted,
            "moved": row_a.split != row_b.split,
            "replaced": not repainted and a.digests[key_a] != b.digests[key_b],
        }
        for change, has_changed in changes.items():
            if has_changed:
                changed_ids[change].add(row_a.image_id)
    names = a.prepared.manifest.full_name, b.prepared.manifest.full_name
    return Diff(names[0], names[1], **{key: sorted(ids) for key, ids in changed_ids.items()})
