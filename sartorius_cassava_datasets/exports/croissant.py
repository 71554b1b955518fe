"""A release's Croissant record: the metadata format that dataset hubs and search engines read."""

from __future__ import annotations

import datetime
import os
import pathlib
import re
import urllib.parse

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.paths import PathLike, is_local
from sartorius_cassava_datasets.io.tables import table_columns
from sartorius_cassava_datasets.store.manifest import EXAMPLES, MANIFEST
from sartorius_cassava_datasets.store.prepared import open_prepared

_CROISSANT_TERMS = (
    "citeAs column equivalentProperty extract field fileObject fileProperty fileSet format "
    "includes "
    "isLiveDataset jsonPath key md5 parentField path recordSet references regex repeated replace "
    "samplingRate separator source subField transform"
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{term: f"cr:{term}" for term in _CROISSANT_TERMS.split()},
}
_COLUMNS = (
    ("sc:Text", "The id. One that a spreadsheet would run as a formula has an apostrophe first."),
    ("sc:Integer", "The image's number, which its records hold too."),
    ("sc:Text", "Its fold, or its split outside the folds."),
    ("sc:Integer", "Images that belong together share this; -1 outside the folds."),
    ("sc:Text", "Its class, where it has one."),
)
_UNKNOWN = "Unknown"
_AUTHORS = re.compile(r'\bauthor\s*=\s*(?:\{((?:[^{}]|\{[^{}]*\})*)\}|"([^"]*)")', re.IGNORECASE)


def croissant(
    name: str,
    data_dir: PathLike | None = None,
    *,
    url: str | None = None,
    creator: str | None = None,
    license: str | None = None,
    date_published: str | None = None,
) -> dict[str, object]:
    """Describes a prepared folder: every file with its SHA-256, and its table of images and folds.

    Args:
        name: The prepared dataset.
        data_dir: Where it lives; TFDS's default if None.
        url: Where the folder is published. By default the record names it where it lies.
        creator: Who made the data. By default the citation's authors, the credit, or "Unknown".
        license: The licence's URL or name. By default the dataset's terms, or "Unknown".
        date_published: Such as "2024-05-31". By default the day the folder was put in its place.
    """
    prepared = open_prepared(name, data_dir)
    if prepared.schema is None:
        raise UsageError(f"{name} was imported, so it has no table of images to describe.")
    manifest, traits = prepared.manifest, prepared.schema.traits
    info = tfds.builder_from_directory(prepared.path).info
    base = (url or os.fspath(prepared.path)).rstrip("/")
    is_web_address = base.startswith(("http://", "https://"))
    hashes = {**manifest.files, **{file: shard.sha256 for file, shard in prepared.shards.items()}}
    formats = {".csv": "text/csv", ".json": "application/json", ".md": "text/markdown"}
    columns = table_columns((prepared.path / EXAMPLES).read_bytes(), EXAMPLES)
    record = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": f"{manifest.name}-{manifest.config}",
        "alternateName": traits.title,
        "description": " ".join(
            filter(None, [info.description or traits.title or manifest.name, traits.credit])
        ),
        "version": manifest.version,
        "identifier": manifest.fingerprint,
        "url": next(iter(info.as_proto.location.urls), url or _address(prepared.path)),
        "license": license or traits.terms or _UNKNOWN,
        "creator": [_named(creator)] if creator else _creators(info.citation, traits.credit),
        "datePublished": _date(date_published, prepared.path),
        "citeAs": info.citation,
        "distribution": [
            {
                "@type": "cr:FileObject",
                "@id": _escaped(file),
                "name": file,
                "contentUrl": f"{base}/{_escaped(file) if is_web_address else file}",
                "encodingFormat": formats.get(
                    os.path.splitext(file)[1], "application/octet-stream"
                ),
                "sha256": digest,
            }
            for file, digest in hashes.items()
        ],
        "recordSet": [
            {
                "@type": "cr:RecordSet",
                "@id": "images",
                "name": "images",
                "description": "A row for each image. Its pixels and targets are in the TFRecord "
                "shards of its split, whose features are in features.json.",
                "field": [
                    {
                        "@type": "cr:Field",
                        "@id": f"images/{_escaped(column)}",
                        "name": column,
                        "description": description,
                        "dataType": data_type,
                        "source": {"fileObject": {"@id": EXAMPLES}, "extract": {"column": column}},
                    }
                    for column, (data_type, description) in zip(columns, _COLUMNS, strict=False)
                ],
            }
        ],
    }
    return {key: value for key, value in record.items() if value}


def _escaped(name: str) -> str:
    """A name as part of a URL, which an `@id` is. A feature's name may be any text."""
    return urllib.parse.quote(name, safe="")


def _address(folder: epath.Path) -> str:
    return pathlib.Path(folder).as_uri() if is_local(folder) else os.fspath(folder)


def _named(name: str, kind: str = "sc:Organization") -> dict[str, str]:
    return {"@type": kind, "name": name}


def _creators(citation: str, credit: str) -> list[dict[str, str]]:
    """The authors of a BibTeX citation, which puts an organisation's name in braces."""
    match = _AUTHORS.search(citation)
    authors = " ".join((match[1] or match[2] or "").split()) if match else ""
    names = re.split(r" and (?![^{]*\})", authors)
    creators = [
        _named(name[1:-1]) if re.fullmatch(r"\{[^{}]*\}", name) else _named(name, "sc:Person")
        for name in names
        if name not in ("", "others")
    ]
    return creators or [_named(credit or _UNKNOWN)]


def _date(given: str | None, folder: epath.Path) -> str:
    """The date of publication: the given one, or the day the manifest was written."""
    if given is None:
        path = folder / MANIFEST
        written = os.path.getmtime(path) if is_local(path) else path.stat().mtime
        return datetime.datetime.fromtimestamp(written, datetime.UTC).date().isoformat()
    try:
        return datetime.date.fromisoformat(str(given)).isoformat()
    except ValueError:
        raise UsageError(f"The date of publication is like 2024-05-31, not {given!r}.") from None
