"""The findings as one HTML page that needs no other file, no script and no network."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from sartorius_cassava_datasets.pictures.drawn_examples import scale_note
from sartorius_cassava_datasets.pictures.example_sheet import choose_examples
from sartorius_cassava_datasets.reports import charts, figures, review_sections
from sartorius_cassava_datasets.reports.finding_types import (
    ImageSet,
    ReportFindings,
    SuspectEntry,
)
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
from sartorius_cassava_datasets.reports.related_groups import describe_image, facts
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


def render(prepared: Prepared, findings: ReportFindings, review: Review | None = None) -> bytes:
    """The page. Each section takes as many pictures as fit in its share of the page's size."""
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


def _classes(findings: ReportFindings) -> str:
    columns = findings["classes"] if len(findings["classes"]) <= charts.MOST_CLASSES else {}
    return render_macro(
        "dataset.html",
        "classes",
        title="Classes by fold" if findings["classes"] or findings["labels"] else "Folds",
        descriptions=columns,
        splits=charts.split_counts(findings, list(columns)),
        long_tables=charts.fold_counts(findings),
    )


def _sizes(findings: ReportFindings) -> str:
    measures = []
    for measure in findings["measures"].values():
        parts = measure["classes"] if 1 < len(measure["classes"]) <= charts.MOST_CLASSES else {}
        many = [
            [name, part["count"], part["min"], part["median"], part["max"]]
            for name, part in measure["classes"].items()
            if part["count"] and len(measure["classes"]) > charts.MOST_CLASSES
        ]
        chart = charts.histogram(measure, parts or {"all": measure})
        measures.append((measure, parts, chart, many))
    sizes = findings["sizes"]
    rows = [
        [f"{size['width']} x {size['height']}", size["images"]] for size in sizes[:_SIZES_SHOWN]
    ]
    if rest := sizes[_SIZES_SHOWN:]:
        widths, heights = [size["width"] for size in rest], [size["height"] for size in rest]
        span = f"{min(widths)} to {max(widths)} x {min(heights)} to {max(heights)}"
        rows.append([f"other sizes, {span}", sum(size["images"] for size in rest)])
    return render_macro(
        "dataset.html",
        "sizes",
        measures=measures,
        originals=rows,
        pixels=findings.get("pixels"),
        channels=_channel_rows(findings),
    )


def _channel_rows(findings: ReportFindings) -> list[list[str | float]]:
    rows: list[list[str | float]] = []
    for channel in findings["pixels"]["channels"] if "pixels" in findings else ():
        values = ["" if v is None else v for v in (channel["min"], channel["mean"], channel["max"])]
        rows.append([channel["name"], *values, f"{100 * channel['no_data']:.3g}%"])
    return rows


def _samples(prepared: Prepared, findings: ReportFindings) -> str:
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


def _finding(prepared: Prepared, findings: ReportFindings, line: Headline, kilobytes: int) -> str:
    """The section under one headline."""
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


def _image_sets(
    prepared: Prepared, findings: ReportFindings, line: Headline, kilobytes: int
) -> str:
    by_key = {
        "groups": findings["groups"],
        "separated_groups": findings["separated_groups"],
        "conflicting_labels": findings["conflicting_labels"],
        "test_matches": findings["test_matches"],
        "wide_matches": findings["wide_matches"] or [],
    }
    sets = sorted(by_key[line.key], key=_gravest_first)
    conflicting = {
        image["index"]
        for image_set in findings["conflicting_labels"]
        for image in image_set["images"]
    }
    separated = {image_set["group"] for image_set in findings["separated_groups"]}

    def warnings(image_set: ImageSet) -> Iterator[str]:
        if image_set.get("conflicting") or any(
            image["index"] in conflicting for image in image_set["images"]
        ):
            yield "conflicting labels"
        if image_set.get("group") in separated:
            yield "separated"
        if image_set.get("spans_folds"):
            yield "spans folds"

    return render_macro(
        "findings.html",
        "image_sets",
        line=line,
        cards=(
            figures.set_card(prepared, image_set, list(warnings(image_set))) for image_set in sets
        ),
        rows=[_set_row(image_set) for image_set in sets],
        kilobytes=kilobytes,
    )


def _gravest_first(image_set: ImageSet) -> tuple[bool, bool, int]:
    """Orders sets: those across folds, then those with matching pixels, then the largest."""
    return not image_set.get("spans_folds"), not image_set["matches"], -len(image_set["images"])


def _set_row(image_set: ImageSet) -> list[str | int]:
    images = image_set["images"]
    names = [
        f"{image['image_id']} ({', '.join(facts(image))})"
        for image in images[: figures.IMAGES_PER_SET]
    ]
    if len(names) < len(images):
        names.append("...")
    reasons = (
        [*image_set["reasons"], "spans folds"]
        if image_set.get("spans_folds")
        else image_set["reasons"]
    )
    return [len(images), ", ".join(reasons), ", ".join(names)]


def _suspects(prepared: Prepared, findings: ReportFindings, line: Headline, kilobytes: int) -> str:
    checks, suspects, audit = findings["checks"], findings["suspects"], audit_of(prepared)
    kinds = [kind for kind in checks if checks[kind]["found"]]
    worst = {}
    if suspects and audit is not None:
        for kind in kinds:
            of_kind = [suspect for suspect in suspects if suspect["kind"] == kind]
            gravest = sorted(of_kind, key=lambda suspect: -suspect["severity"])[
                :_PICTURES_PER_CHECK
            ]
            worst[kind] = (figures.suspect_figure(prepared, audit, suspect) for suspect in gravest)
    return render_macro(
        "findings.html",
        "suspects",
        line=line,
        checks=checks,
        figures=worst,
        by_image=_suspects_by_image(suspects, kinds),
        kilobytes=kilobytes,
    )


def _suspects_by_image(
    suspects: Sequence[SuspectEntry], kinds: Sequence[str]
) -> list[list[str | int]]:
    """A row for each image with its number of suspects of each kind, the most first."""
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for suspect in suspects:
        counts[suspect["image_id"]][suspect["kind"]] += 1
    worst_first = sorted(counts, key=lambda image_id: -counts[image_id].total())
    return [[name, *(counts[name][kind] or "" for kind in kinds)] for name in worst_first]
