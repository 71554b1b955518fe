"""The audit of a prepared dataset, as plain data. The page shows nothing that is not here."""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping, Sequence

import numpy as np
from tqdm import tqdm

from sartorius_cassava_datasets.builder.definition import declared_parts
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.folds import prepared_duplicates
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.pictures.display import Display
from sartorius_cassava_datasets.reports.charts import MOST_CLASSES
from sartorius_cassava_datasets.reports.finding_types import (
    AnnotationFindings,
    Distribution,
    MeasureEntry,
    ReportFindings,
    SplitEntry,
    SuspectEntry,
)
from sartorius_cassava_datasets.reports.pixel_values import measure_pixels
from sartorius_cassava_datasets.reports.related_groups import (
    describe_image,
    find_relations,
    find_wide_matches,
)
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.older_formats import recorded_declarations
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.auditing import Audit, Measure
from sartorius_cassava_datasets.tasks.protocols.reporting import Audited, Tallied
from sartorius_cassava_datasets.tasks.schema import Schema

_BINS = 24
_COMMON_SHARE = 0.05
_CLASS_SIZES = Measure("images_per_class", "Images per class", logarithmic=True)


def schema_of(prepared: Prepared) -> Schema:
    """The dataset's schema. Refuses imported records, and tasks that are not imported."""
    if prepared.schema is None:
        raise UsageError(
            f"{prepared.full_name} was imported, so it has no folds or annotations to audit. "
            "`scd show` draws it, and `scd inspect` describes its records."
        )
    prepared.schema.check_imported()
    return prepared.schema


def audit_of(prepared: Prepared) -> Audit | None:
    """The audit of the first task that has one."""
    tasks = Audited.among(schema_of(prepared).tasks)
    return tasks[0].audit() if tasks else None


def find(prepared: Prepared, wide_search: bool = True) -> ReportFindings:
    """Audits every fold, also through a fold view. Only the wide search decodes every image."""
    schema, audit, manifest = schema_of(prepared), audit_of(prepared), prepared.manifest
    sizes = collections.Counter((row.height, row.width) for row in prepared.examples)
    fold = prepared.config.fold if prepared.config else None
    annotated = _check_annotations(prepared, audit)
    labels, measures = _by_fold(prepared)
    if len(schema.class_names) > MOST_CLASSES:
        measures[_CLASS_SIZES.name] = _summarise(_CLASS_SIZES, {"": _class_sizes(prepared)})
    titles = schema.label.titles if schema.label else ()
    runs_wide_search = wide_search and not _was_searched_widely(prepared)
    findings: ReportFindings = {
        "dataset": prepared.full_name,
        "title": schema.traits.title,
        "fingerprint": manifest.fingerprint,
        "folds_fingerprint": manifest.folds_fingerprint,
        "settings": manifest.settings,
        "validation_split": None if fold is None else f"fold{fold}",
        "classes": dict(zip(schema.class_names, titles, strict=True)),
        "splits": _count_classes(prepared, schema.class_names),
        "sizes": [
            {"height": height, "width": width, "images": count}
            for (height, width), count in sizes.most_common()
        ],
        **find_relations(prepared, schema.traits.group or "group or patient"),
        "wide_matches": find_wide_matches(prepared) if runs_wide_search else None,
        "too_small_to_search": runs_wide_search and prepared_duplicates.is_too_small(prepared),
        "measures": annotated["measures"] | measures,
        "checks": annotated["checks"],
        "suspects": annotated["suspects"],
        "labels": labels,
        "skipped": list(manifest.skipped),
        "excluded": list(manifest.excluded),
    }
    if not Display.of(schema).is_plain:
        findings["pixels"] = measure_pixels(prepared, schema)
    return findings


def _was_searched_widely(prepared: Prepared) -> bool:
    """Whether the build ran the wide search. Folders that record none had the narrow one."""
    searches = (Search(wide=True, same_field=same_field) for same_field in (False, True))
    digests = [declared_parts(schema_of(prepared), search)["SEARCH"] for search in searches]
    return recorded_declarations(prepared.manifest).get("SEARCH") in digests


def _count_classes(prepared: Prepared, names: Sequence[str]) -> dict[str, SplitEntry]:
    totals = collections.Counter(row.split for row in prepared.examples)
    counts = collections.Counter((row.split, row.class_name) for row in prepared.examples)
    order = sorted(totals, key=lambda split: (fold_of(split) < 0, fold_of(split), split))
    return {
        split: {"images": totals[split], "classes": {name: counts[split, name] for name in names}}
        for split in order
    }


def _class_sizes(prepared: Prepared) -> list[int]:
    """The number of images in the folds, for each class that has any."""
    names = (row.class_name for row in prepared.examples if fold_of(row.split) >= 0)
    return list(collections.Counter(filter(None, names)).values())


def _by_fold(prepared: Prepared) -> tuple[dict[str, Mapping[str, int]], dict[str, MeasureEntry]]:
    """Each label's images in each fold, and the measures of a value and of the labels."""
    labelled = [row for row in prepared.examples if fold_of(row.split) >= 0]
    folds = sorted({row.split for row in labelled}, key=fold_of)
    labels: dict[str, Mapping[str, int]] = {}
    measures: dict[str, MeasureEntry] = {}
    for task in Tallied.among(schema_of(prepared).tasks):
        values: dict[str, list[np.ndarray]] = {fold: [] for fold in folds}
        for row in tqdm(labelled, f"Reading {task.feature}", leave=False, disable=None):
            values[row.split].append(prepared.read(row.index, [task.feature])[task.feature])
        for tally in task.tallies(values):
            labels.update(tally.labels)
            if tally.measure:
                measures[tally.measure.name] = _summarise(tally.measure, tally.values)
    return labels, measures


def _check_annotations(prepared: Prepared, audit: Audit | None) -> AnnotationFindings:
    """Measures every labelled image's annotations, and lists the suspect ones."""
    if audit is None:
        return {"measures": {}, "checks": {}, "suspects": []}
    values: dict[str, dict[str, list[float]]] = {
        measure.name: {name: [] for name in schema_of(prepared).class_names or [""]}
        for measure in audit.measures
    }
    resized = prepared.config is not None and prepared.config.is_scaled
    resized_keys = audit.resized_keys if resized else ()
    marked = _first_marked_tiles(prepared) if resized_keys and prepared.has_tiled_slides else None
    keys = ["original_size", *audit.keys, *(resized_keys if marked is None else ())]
    suspects: list[SuspectEntry] = []
    labelled = [row for row in prepared.examples if fold_of(row.split) >= 0]
    for row in tqdm(labelled, "Checking annotations", unit="image", leave=False, disable=None):
        example = prepared.read(row.index, keys)
        if marked is not None:  # One tile tells whether anything is left of a slide's mask.
            example |= prepared.read_tile(row.index, marked.get(row.index, 0), resized_keys)
        for name, measured in audit.measure(example).items():
            values[name].setdefault(row.class_name, []).extend(measured)
        suspects += [
            {
                **describe_image(prepared, row.index),
                "kind": suspect.kind,
                "detail": suspect.detail,
                "instance": suspect.instance,
                "severity": suspect.severity,
            }
            for suspect in audit.find_suspects(example)
        ]
    counts = collections.Counter(suspect["kind"] for suspect in suspects)
    for kind in audit.normal_if_common:
        # One image is never a habit, and if all are alike, the annotations were lost.
        if max(2, _COMMON_SHARE * len(labelled)) <= counts[kind] < len(labelled):
            suspects = [suspect for suspect in suspects if suspect["kind"] != kind]
            del counts[kind]
    return {
        "measures": {
            measure.name: _summarise(measure, values[measure.name]) for measure in audit.measures
        },
        "checks": {
            kind: {"rule": rule, "found": counts[kind]} for kind, rule in audit.checks.items()
        },
        "suspects": suspects,
    }


def _first_marked_tiles(prepared: Prepared) -> dict[int, int]:
    """By an image's index, the first of its records that holds any mask."""
    pairs = zip(prepared.records_of("all"), prepared.foreground("all"), strict=True)
    return dict(reversed([record for record, is_marked in pairs if is_marked]))


def _summarise(measure: Measure, by_class: Mapping[str, Sequence[float]]) -> MeasureEntry:
    """A measure's distribution, over all its values and by class, with the same bins."""
    everything = [value for values in by_class.values() for value in values]
    edges = _bin_edges(everything, measure.logarithmic)

    def statistics(values: Sequence[float]) -> Distribution:
        return {
            "count": len(values),
            "min": min(values, default=None),
            "median": float(np.median(values)) if values else None,
            "max": max(values, default=None),
            "histogram": np.histogram(values, edges)[0].tolist(),
        }

    return {
        "title": measure.title,
        "bin_edges": edges,
        **statistics(everything),
        "classes": {name: statistics(values) for name, values in by_class.items()},
    }


def _bin_edges(values: Sequence[float], logarithmic: bool) -> list[float]:
    """Round edges, the last of them above every value."""
    low = min(values, default=1)
    high = max(values, default=1) or 1
    if logarithmic:
        first, last = math.floor(math.log2(low)), math.floor(math.log2(high)) + 1
        return [2 ** (half / 2) for half in range(2 * first, 2 * last + 1)]
    # From 0, unless that would leave most of the axis empty.
    start = low if low < 0 or high / 2 < low < high else 0
    span = high - start or abs(high)
    power = 10 ** math.floor(math.log10(span / _BINS))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * _BINS >= span)
    if all(isinstance(value, int) for value in values):
        step = max(step, 1)
    places = range(math.floor(start / step), math.floor(high / step) + 2)
    edges = [float(f"{step * place:.12g}") for place in places]
    return [min(edges[0], low), *edges[1:]]  # Rounding must not leave the least value out.
