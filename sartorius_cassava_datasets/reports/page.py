"""The findings as one HTML page that needs no other file, no script and no network."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from sartorius_cassava_datasets.pictures.example_sheet import choose_examples, scale_note
from sartorius_cassava_datasets.reports import charts, figures, review_sections
from sartorius_cassava_datasets.reports.findings import audit_of, schema_of
from sartorius_cassava_datasets.reports.headlines import (
    Headline,
    headlines,
    overview,
    prediction_headlines,
)
from sartorius_cassava_datasets.reports.markup import (
    LIST_KILOBYTES,
    encode,
    environment,
    render_macro,
)
from sartorius_cassava_datasets.reports.prediction_review import Review
from sartorius_cassava_datasets.reports.related_groups import Json, describe_image, facts
from sartorius_cassava_datasets.store.prepared import Prepared

PICTURE_KILOBYTES = {
    "samples": 900,
    "conflicting_labels": 700,
    "test_matches": 700,
    "separated_groups": 500,
    "wide_matches": 700,
    "groups": 4500,
    "suspects": 900,
}
PAGE_KILOBYTES = 9_700
"""For all sections. The others cannot fill it, and the groups get no more than they leave."""

_SAMPLES_PER_CLASS = 3
_PICTURES_PER_CHECK = 12
_SIZES_SHOWN = 12
_MOST_SAMPLES = 60


def render(prepared: Prepared, findings: Json, review: Review | None = None) -> bytes:
    lines = headlines(findings)
    sections = [review_sections.sections(prepared, review)] if review else []
    sections += [_classes(findings), _sizes(findings), _samples(prepared, findings)]
    others = {
        line.key: _finding(prepared, findings, line, PICTURE_KILOBYTES.get(line.key, 0))
        for line in lines
        if line.key != "groups"
    }
    used = sum(len(encode(section)) for section in [*sections, *others.values()]) // 1000
    room = min(PAGE_KILOBYTES - LIST_KILOBYTES - used, PICTURE_KILOBYTES["groups"])
    sections += [others.get(line.key) or _finding(prepared, findings, line, room) for line in lines]
    template = environment().get_template("page.html")
    page = template.render(
        findings=findings,
        overview=overview(findings),
        headlines=[*prediction_headlines(findings), *lines],
        sections=sections,
        terms=schema_of(prepared).traits.terms,
    )
    return encode(page)


def _classes(findings: Json) -> str:
    columns = findings["classes"] if len(findings["classes"]) <= charts.MOST_CLASSES else {}
    return render_macro(
        "dataset.html",
        "classes",
        title="Classes by fold" if findings["classes"] or findings["labels"] else "Folds",
        descriptions=columns,
        splits=charts.split_counts(findings, list(columns)),
        long_tables=charts.fold_counts(findings),
    )


def _sizes(findings: Json) -> str:
    measures = []
    for measure in findings["measures"].values():
        parts = measure["classes"] if 1 < len(measure["classes"]) <= charts.MOST_CLASSES else {}
        measures.append((measure, parts, charts.histogram(measure, parts or {"all": measure})))
    sizes = findings["sizes"]
    rows = [[f"{s['width']} x {s['height']}", s["images"]] for s in sizes[:_SIZES_SHOWN]]
    if rest := sizes[_SIZES_SHOWN:]:
        widths, heights = [s["width"] for s in rest], [s["height"] for s in rest]
        span = f"{min(widths)} to {max(widths)} x {min(heights)} to {max(heights)}"
        rows.append([f"other sizes, {span}", sum(s["images"] for s in rest)])
    return render_macro("dataset.html", "sizes", measures=measures, originals=rows)


def _samples(prepared: Prepared, findings: Json) -> str:
    count = min(_SAMPLES_PER_CLASS * (len(findings["classes"]) or 3), _MOST_SAMPLES)
    images = [describe_image(prepared, index) for index in choose_examples(prepared, None, count)]
    return render_macro(
        "dataset.html",
        "samples",
        figures=(figures.sample_figure(prepared, image) for image in images),
        kilobytes=PICTURE_KILOBYTES["samples"],
        scale=scale_note(prepared),
        small=len(findings["classes"]) > 3,
    )


def _finding(prepared: Prepared, findings: Json, line: Headline, kilobytes: int) -> str:
    if line.key == "suspects":
        return _suspects(prepared, findings, line, kilobytes)
    if not line.count:
        return render_macro("findings.html", "nothing_found", line=line)
    if line.key == "skipped":
        header, keys = ["File", "Row", "Image", "Problem"], ("file", "row", "image_id", "problem")
        rows = [[str(fault.get(key) or "") for key in keys] for fault in findings["skipped"]]
    elif line.key == "excluded":
        header, rows = ["Image"], [[image_id] for image_id in findings["excluded"]]
    else:
        return _image_sets(prepared, findings, line, kilobytes)
    return render_macro("findings.html", "plain_list", line=line, header=header, rows=rows)


def _image_sets(prepared: Prepared, findings: Json, line: Headline, kilobytes: int) -> str:
    sets = sorted(
        findings[line.key],
        key=lambda s: (not s.get("spans_folds"), not s["matches"], -len(s["images"])),
    )
    conflicting = {i["index"] for found in findings["conflicting_labels"] for i in found["images"]}
    separated = {found["group"] for found in findings["separated_groups"]}

    def warnings(found: Json) -> Iterator[str]:
        if found.get("conflicting") or any(i["index"] in conflicting for i in found["images"]):
            yield "conflicting labels"
        if found.get("group") in separated:
            yield "separated"
        if found.get("spans_folds"):
            yield "spans folds"

    return render_macro(
        "findings.html",
        "image_sets",
        line=line,
        cards=(figures.set_card(prepared, found, list(warnings(found))) for found in sets),
        rows=[_set_row(found) for found in sets],
        kilobytes=kilobytes,
    )


def _set_row(found: Json) -> list[str | int]:
    images = found["images"]
    names = [f"{i['image_id']} ({', '.join(facts(i))})" for i in images[: figures.IMAGES_PER_SET]]
    if len(names) < len(images):
        names.append("...")
    reasons = [*found["reasons"], "spans folds"] if found.get("spans_folds") else found["reasons"]
    return [len(images), ", ".join(reasons), ", ".join(names)]


def _suspects(prepared: Prepared, findings: Json, line: Headline, kilobytes: int) -> str:
    checks, suspects, audit = findings["checks"], findings["suspects"], audit_of(prepared)
    kinds = [kind for kind in checks if checks[kind]["found"]]
    worst = {}
    if suspects and audit is not None:
        for kind in kinds:
            found = [suspect for suspect in suspects if suspect["kind"] == kind]
            chosen = sorted(found, key=lambda suspect: -suspect["severity"])[:_PICTURES_PER_CHECK]
            worst[kind] = (figures.suspect_figure(prepared, audit, suspect) for suspect in chosen)
    return render_macro(
        "findings.html",
        "suspects",
        line=line,
        checks=checks,
        figures=worst,
        by_image=_suspects_by_image(suspects, kinds),
        kilobytes=kilobytes,
    )


def _suspects_by_image(suspects: Sequence[Json], kinds: Sequence[str]) -> list[list[str | int]]:
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for suspect in suspects:
        counts[suspect["image_id"]][suspect["kind"]] += 1
    worst_first = sorted(counts, key=lambda image_id: -counts[image_id].total())
    return [[name, *(counts[name][kind] or "" for kind in kinds)] for name in worst_first]
