"""`scd list`."""

from __future__ import annotations

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builders.loading import builder_class
from sartorius_cassava_datasets.cli.common import DataDir, Json, describe, print_json, summary
from sartorius_cassava_datasets.store.layout import data_roots, list_prepared


def command(data_dir: DataDir = None, as_json: Json = False) -> None:
    """List the datasets, their configs, and what is prepared."""
    found = {place: list_prepared(place) for place in data_roots(data_dir)}
    root = next(iter(found))
    names = sorted({manifest.name for each in found.values() for _, manifest in each})
    created = {name: made for name in names if (made := builder_class(name, data_dir))}
    builders = tfds_internals.our_builders() | created
    if as_json:
        datasets = [
            {
                "name": name,
                "title": builder.traits().title,
                "homepage": builder(data_dir=root).info.homepage,
                "configs": builder.RESOLUTIONS,
            }
            for name, builder in builders.items()
        ]
        listed = [summary(m, str(path)) for each in found.values() for path, m in each]
        print_json({"data_dir": str(root), "datasets": datasets, "prepared": listed})
        return
    width = max(map(len, builders))
    print("Datasets and their resolutions, the default first:")
    for name, builder in builders.items():
        print(f"  {name:{width}}  {' '.join(builder.RESOLUTIONS)}")
    print("A config is <resolution>[_tile<N>][_raw][_fold<k>], as in 256px_fold0.")
    print("Any of <N>px, <H>x<W>px, max<N>px and <S>um is a resolution, listed or not.")
    for place, prepared in found.items():
        print(f"\nPrepared in {place}:" if prepared else f"\nNothing is prepared in {place}.")
        for _, manifest in prepared:
            print(f"  {describe(manifest)}")
