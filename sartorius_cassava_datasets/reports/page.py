"""The findings as one HTML page that needs no other file, no script and no network."""

from __future__ import annotations

import collections
import importlib.resources
from collections.abc import Iterator, Sequence

from markupsafe import Markup

from sartorius_cassava_datasets.pictures.examples import choose_examples, scale_note
from sartorius_cassava_datasets.reports import charts, figures, review_sections
from sartorius_cassava_datasets.reports.findings import audit_of, schema_of
from sartorius_cassava_datasets.reports.markup import (
    IN_JSON,
    LIST_KILOBYTES,
    badge,
    encode,
    folded,
    join,
    listing,
    note,
    number,
    section,
    table,
    table_row,
    tag,
    within,
)
from sartorius_cassava_datasets.reports.relations import Json, describe_image, facts
from sartorius_cassava_datasets.reports.review import Review
from sartorius_cassava_datasets.reports.summary import (
    Headline,
    headlines,
    overview,
    prediction_headlines,
)
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.wording import counted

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
_CLASSES_UNFOLDED = 20
_MOST_SAMPLES = 60
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_ADVICE = {
    "conflicting_labels": "These images look the same but have different targets. "
    "All were kept; to drop one, build with --exclude.",
    "test_matches": "These test images look the same as labelled ones, "
    "so a score on them says little about new images.",
    "separated_groups": "The folds that you gave put related images on both sides of a split, "
    "which inflates validation scores. Build without --folds to keep them together.",
    "wide_matches": "The build's search did not join these, which may be turned or cropped "
    "copies. The folds stay as they are, so a set that spans folds inflates validation scores; "
    "to drop an image, build with --exclude.",
    "groups": "Related images, which the default folds keep together. "
    "Groups with matching pixels come first.",
    "suspects": "All of these are kept in the data. Where an image has several annotations, "
    "each is numbered by its place among the image's rows, from 1.",
    "skipped": "--skip-bad went on without these.",
    "excluded": "--exclude left these out.",
}


def render(prepared: Prepared, findings: Json, review: Review | None = None) -> bytes:
    lines = headlines(findings)
    sections = [
        *(review_sections.sections(prepared, review) if review else ()),
        section(
            "classes",
            "Classes by fold" if findings["classes"] or findings["labels"] else "Folds",
            _classes(findings),
        ),
        section("sizes", "Sizes", _sizes(findings)),
        section("samples", "Samples", _samples(prepared, findings)),
    ]
    others = {
        line.key: _finding(prepared, findings, line, PICTURE_KILOBYTES.get(line.key, 0))
        for line in lines
        if line.key != "groups"
    }
    left = PAGE_KILOBYTES - LIST_KILOBYTES - len(encode(join(*sections, *others.values()))) // 1000
    room = min(left, PICTURE_KILOBYTES["groups"])
    sections += [others.get(line.key) or _finding(prepared, findings, line, room) for line in lines]
    prints = (
        "Data ",
        tag("code", findings["fingerprint"]),
        " · folds ",
        tag("code", findings["folds_fingerprint"]),
    )
    header = tag(
        "header",
        tag("h1", findings["title"]),
        tag("p", tag("code", findings["dataset"]), " · ", overview(findings)),
        note(*prints),
        tag("nav", *map(_tile, [*prediction_headlines(findings), *lines])),
    )
    style = importlib.resources.files(__package__).joinpath("page.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Report on {findings['dataset']}"),
        tag("style", Markup(style)),
    )
    terms = tag("footer", note(schema_of(prepared).traits.terms))
    body = tag("body", header, tag("main", *sections), terms)
    return encode(f"<!doctype html>\n{tag('html', head, body, lang='en')}\n")


def _tile(line: Headline) -> Markup:
    return tag("a", tag("b", line.figure), line.title, href=f"#{line.key}", class_=line.tone)


def _finding(prepared: Prepared, findings: Json, line: Headline, kilobytes: int) -> Markup:
    title = join(line.title, badge(number(line.count), line.tone))
    if line.key == "suspects":
        content = _suspects(prepared, findings, kilobytes)
    elif not line.count:
        return tag(
            "section",
            tag("h2", title),
            note(line.when_none, line.remark),
            id=line.key,
            class_="none",
        )
    elif line.key == "skipped":
        content = listing(["File", "Row", "Image", "Problem"], findings["skipped"], _fault_cells)
    elif line.key == "excluded":
        content = listing(["Image"], findings["excluded"], lambda image_id: [image_id])
    else:
        content = _image_sets(prepared, findings, line.key, kilobytes)
    return section(line.key, title, note(_ADVICE[line.key], line.remark), content)


def _fault_cells(fault: Json) -> list[str]:
    return [str(fault.get(key) or "") for key in ("file", "row", "image_id", "problem")]


def _classes(findings: Json) -> Markup:
    folds = {name: split for name, split in findings["splits"].items() if fold_of(name) >= 0}
    many = findings["classes"] if len(findings["classes"]) > charts.MOST_CLASSES else {}
    classes = {name: {f: split["classes"][name] for f, split in folds.items()} for name in many}
    parts = [charts.class_table(findings)]
    for noun, counts in (("Class", classes), ("Label", findings["labels"])):
        rows = [[name, *found.values(), sum(found.values())] for name, found in counts.items()]
        if len(rows) > _CLASSES_UNFOLDED:
            rows.sort(key=lambda row: row[-1])
        if rows:
            listed = listing([noun, *folds, "All folds"], rows, iter, "numbers")
            summary = f"Images by {noun.lower()}, {len(rows):,} in all, the rarest first"
            parts.append(folded(summary, listed) if len(rows) > _CLASSES_UNFOLDED else listed)
        if lacking := sum(not all(found.values()) for found in counts.values()):
            parts.append(note(f"Absent from at least one fold: {lacking:,} of {len(rows):,}."))
    return join(*parts)


def _sizes(findings: Json) -> Markup:
    sizes = findings["sizes"]
    rows = [table_row([f"{s['width']} x {s['height']}", s["images"]]) for s in sizes[:_SIZES_SHOWN]]
    if rest := sizes[_SIZES_SHOWN:]:
        widths, heights = [s["width"] for s in rest], [s["height"] for s in rest]
        span = f"{min(widths)} to {max(widths)} x {min(heights)} to {max(heights)}"
        rows.append(table_row([f"other sizes, {span}", sum(s["images"] for s in rest)]))
    originals = table(["Width x height", "Images"], rows, "numbers")
    card = tag("div", tag("h3", "Original images, in pixels"), originals, class_="card")
    return tag(
        "div", *map(charts.measure_card, findings["measures"].values()), card, class_="panels"
    )


def _samples(prepared: Prepared, findings: Json) -> Markup:
    count = min(_SAMPLES_PER_CLASS * (len(findings["classes"]) or 3), _MOST_SAMPLES)
    indexes = choose_examples(prepared, None, count)
    images = [describe_image(prepared, index) for index in indexes]
    shown = within(
        PICTURE_KILOBYTES["samples"], (figures.sample_figure(prepared, i) for i in images)
    )
    return join(
        note(f"In every picture on this page: {scale}.") if (scale := scale_note(prepared)) else "",
        tag("div", *shown, class_="samples small" if len(findings["classes"]) > 3 else "samples"),
    )


def _image_sets(prepared: Prepared, findings: Json, key: str, kilobytes: int) -> Markup:
    sets = sorted(
        findings[key], key=lambda s: (not s.get("spans_folds"), not s["matches"], -len(s["images"]))
    )
    conflicting = {i["index"] for found in findings["conflicting_labels"] for i in found["images"]}
    separated = {found["group"] for found in findings["separated_groups"]}

    def warnings(found: Json) -> Iterator[Markup]:
        if found.get("conflicting") or any(i["index"] in conflicting for i in found["images"]):
            yield badge("conflicting labels", "bad")
        if found.get("group") in separated:
            yield badge("separated", "bad")
        if found.get("spans_folds"):
            yield badge("spans folds", "bad")

    def cells(found: Json) -> list[object]:
        names = [
            f"{image['image_id']} ({', '.join(facts(image))})"
            for image in found["images"][: figures.IMAGES_PER_SET]
        ]
        more = ", ..." if len(names) < len(found["images"]) else ""
        reasons = found["reasons"] + ["spans folds"] * found.get("spans_folds", False)
        return [len(found["images"]), ", ".join(reasons), ", ".join(names) + more]

    cards = within(kilobytes, (figures.set_card(prepared, s, warnings(s)) for s in sets))
    pictured = tag("div", *cards, class_="sets")
    if not (rest := sets[len(cards) :]):
        return pictured
    limit = note(f"Pictured: {len(cards):,} of {len(sets):,}, to keep the page small. {IN_JSON}")
    listed = listing(["Images", "Why", "Which"], rest, cells)
    return join(limit, folded(f"The {len(rest):,} not pictured", listed), pictured)


def _suspects(prepared: Prepared, findings: Json, kilobytes: int) -> Markup:
    checks, suspects, audit = findings["checks"], findings["suspects"], audit_of(prepared)
    rows = [table_row([kind, check["found"], check["rule"]]) for kind, check in checks.items()]
    rules = table(["Check", "Found", "Rule"], rows)
    if not suspects or audit is None:
        return rules
    kinds, cards = [kind for kind in checks if checks[kind]["found"]], []
    for kind in kinds:
        found = [suspect for suspect in suspects if suspect["kind"] == kind]
        chosen = sorted(found, key=lambda suspect: -suspect["severity"])[:_PICTURES_PER_CHECK]
        shown = within(
            kilobytes // len(kinds),
            (figures.suspect_figure(prepared, audit, suspect) for suspect in chosen),
        )
        title = tag(
            "h3",
            kind.capitalize(),
            badge(f"{len(shown):,} of {len(found):,} pictured, worst first"),
        )
        cards.append(tag("div", title, tag("div", *shown, class_="thumbnails"), class_="card"))
    return join(rules, _suspects_by_image(suspects, kinds), tag("div", *cards, class_="sets"))


def _suspects_by_image(suspects: Sequence[Json], kinds: Sequence[str]) -> Markup:
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for suspect in suspects:
        counts[suspect["image_id"]][suspect["kind"]] += 1
    worst_first = sorted(counts, key=lambda image_id: -counts[image_id].total())
    listed = listing(
        ["Image", *kinds], worst_first, lambda i: [i, *(counts[i][kind] or "" for kind in kinds)]
    )
    return folded(f"By image, worst first ({counted(len(counts), 'image')})", listed)
