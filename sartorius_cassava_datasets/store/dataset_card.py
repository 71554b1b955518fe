"""The dataset card that travels with a prepared folder."""

from __future__ import annotations

import collections
from collections.abc import Sequence

import tensorflow_datasets as tfds

from sartorius_cassava_datasets.store.manifest import ExampleRow, Manifest

_TERMS = "The data keeps the credit and terms of its source."
_MOST_CLASSES = 30


def dataset_card(
    manifest: Manifest, rows: Sequence[ExampleRow], info: tfds.core.DatasetInfo
) -> str:
    """Markdown on the contents, folds, credit, terms and loading of one stored config."""
    name = manifest.full_name
    parts = [f"# {name}", info.description]
    if manifest.is_trial:
        parts.append("**This is a trial with only a few examples. Its folds mean nothing.**")
    parts += [
        "## Contents",
        _split_table(manifest, rows),
        _table(
            ["Feature", "Meaning"],
            [[key, feature.doc.desc or ""] for key, feature in sorted(info.features.items())],
        ),
        _pixel_notes(manifest),
        f"Fingerprint: `{manifest.fingerprint}`. `scd verify {name}` checks the files against"
        " `manifest.json` and prints it.",
    ]
    if manifest.skipped or manifest.excluded:
        parts.append(
            f"`manifest.json` lists what is left out: {len(manifest.excluded)} excluded, "
            f"and {len(manifest.skipped)} skipped for faults."
        )
    layout = name.replace(":", "/")
    parts += [
        "## Loading",
        f"Keep this folder at `DATA_DIR/{layout}`. It may be read-only.",
        "```python\nimport tensorflow_datasets as tfds\n\n"
        f'splits = tfds.load("{name}", data_dir=DATA_DIR)\n```',
    ]
    if manifest.schema:
        traits = manifest.schema["traits"]
        view = name.replace(":", "_fold0:")
        parts += [
            f"After `import sartorius_cassava_datasets`, `{view}` gives the same files as `train`"
            " and `validation` splits.",
            "## Folds",
            f"{_origin_of_folds(manifest)} `examples.csv` gives each image's split and group."
            " Fingerprint of the folds alone:"
            f" `{manifest.folds_fingerprint}`.",
            "## Credit and terms",
            traits["credit"],
            traits["terms"] or _TERMS,
        ]
    else:
        parts += ["## Credit and terms", _TERMS]
    return "\n\n".join(filter(None, parts)) + "\n"


def _pixel_notes(manifest: Manifest) -> str:
    """What someone who loads the folder with plain TFDS could not tell from its features."""
    traits, notes = manifest.schema.get("traits", {}), []
    if names := traits.get("channel_names"):
        notes.append(f"The channels are {', '.join(map(_cell, names))}.")
    if traits.get("is_series"):
        notes.append("The channels are the slices of a series, in order.")
    if traits.get("no_data") is not None:
        notes.append(f"A value of {traits['no_data']:g} stands for no data.")
    return " ".join(notes)


def _origin_of_folds(manifest: Manifest) -> str:
    settings, tasks = manifest.settings, manifest.schema["kinds"]
    if settings["folds"]:
        return "The folds come from a table that the builder of this copy supplied."
    if settings.get("like"):
        return f"Images that `{settings['like']}` has too keep their folds."
    stratified_by = manifest.schema["traits"]["stratify"]
    if not stratified_by and tasks:
        stratified_by = tasks[0]["feature"]
    balance = f"stratified by `{stratified_by}`" if stratified_by else "even"
    return (
        f"The folds are {balance}, with seed {settings['seed']}. "
        "Images that belong together share a group and a fold."
    )


def _split_table(manifest: Manifest, rows: Sequence[ExampleRow]) -> str:
    counts = collections.Counter((row.split, row.class_name) for row in rows)
    classes = sorted({name for _, name in counts if name})
    if len(classes) > _MOST_CLASSES:
        classes = []
    return _table(
        ["Split", "Examples", *classes],
        [
            [split, count, *(counts[split, name] for name in classes)]
            for split, count in manifest.counts.items()
        ],
    )


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value: object) -> str:
    text = " ".join(str(value).split())
    return text.replace("|", "\\|").replace("<", "&lt;").replace("![", "!\\[")
