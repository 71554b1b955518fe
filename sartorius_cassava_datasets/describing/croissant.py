"""A release's Croissant record: the metadata format that dataset hubs and search engines read."""

from __future__ import annotations

import os
from typing import Any

import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.formats.paths import PathLike
from sartorius_cassava_datasets.formats.tables import table_columns
from sartorius_cassava_datasets.store.manifest import EXAMPLES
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
    ("sc:Text", "The id, as the source spells it."),
    ("sc:Integer", "The image's number, which its records hold too."),
    ("sc:Text", "Its fold, or its split outside the folds."),
    ("sc:Integer", "Images that belong together share this; -1 outside the folds."),
    ("sc:Text", "Its class, where it has one."),
)


def croissant(
    name: str, data_dir: PathLike | None = None, *, url: str | None = None
) -> dict[str, Any]:
    """Describes a prepared folder: every file with its SHA-256, and its table of images and folds.

    `url` is where the folder is published. By default the record names it where it lies.
    """
    prepared = open_prepared(name, data_dir)
    if prepared.schema is None:
        raise UsageError(f"{name} was imported, so it has no table of images to describe.")
    manifest, traits = prepared.manifest, prepared.schema.traits
    info = tfds.builder_from_directory(prepared.path).info
    base = (url or os.fspath(prepared.path)).rstrip("/")
    hashes = {**manifest.files, **{file: shard.sha256 for file, shard in prepared.shards.items()}}
    formats = {".csv": "text/csv", ".json": "application/json", ".md": "text/markdown"}
    columns = table_columns((prepared.path / EXAMPLES).read_bytes(), EXAMPLES)
    record = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": f"{manifest.name}-{manifest.config}",
        "alternateName": traits.title,
        "description": " ".join(filter(None, [info.description or traits.title, traits.credit])),
        "version": manifest.version,
        "identifier": manifest.fingerprint,
        "url": next(iter(info.as_proto.location.urls), url),
        "license": traits.terms,
        "citeAs": info.citation,
        "distribution": [
            {
                "@type": "cr:FileObject",
                "@id": file,
                "name": file,
                "contentUrl": f"{base}/{file}",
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
                        "@id": f"images/{column}",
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
