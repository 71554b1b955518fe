"""`scd list`."""

from __future__ import annotations

from sartorius_cassava_datasets.cli.common import DataDir, Json, describe, print_json, summary
from sartorius_cassava_datasets.competitions import COMPETITIONS
from sartorius_cassava_datasets.store.layout import data_root, list_prepared


def command(data_dir: DataDir = None, as_json: Json = False) -> None:
    """List the datasets, their configs, and what is prepared."""
    root = data_root(data_dir)
    prepared = list_prepared(root)
    if as_json:
        datasets = [
            {"name": c.name, "title": c.title, "homepage": c.homepage, "configs": c.resolutions}
            for c in COMPETITIONS.values()
        ]
        found = [summary(manifest, str(path)) for path, manifest in prepared]
        print_json({"data_dir": str(root), "datasets": datasets, "prepared": found})
        return
    width = max(map(len, COMPETITIONS))
    print("Datasets and their resolutions, the default first:")
    for competition in COMPETITIONS.values():
        print(f"  {competition.name:{width}}  {' '.join(competition.resolutions)}")
    print("A config is <resolution>[_raw][_fold<k>], as in 256px_fold0. Any <N>px works.")
    print(f"\nPrepared in {root}:" if prepared else f"\nNothing is prepared in {root}.")
    for _, manifest in prepared:
        print(f"  {describe(manifest)}")
