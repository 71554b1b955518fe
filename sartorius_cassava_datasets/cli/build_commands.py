"""`scd demo`, `scd build`, `scd list` and `scd verify`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builder.by_name import build, builder_class
from sartorius_cassava_datasets.cli import options
from sartorius_cassava_datasets.cli.options import (
    DataDir,
    Json,
    Name,
)
from sartorius_cassava_datasets.cli.printing import (
    describe,
    import_tensorflow_quietly,
    print_json,
    print_results,
    summary,
)
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.store.dataset_folders import data_roots, list_prepared
from sartorius_cassava_datasets.store.verify import verify


def demo_command(
    folder: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="The folder for all that the demo makes.")
    ] = Path("scd-demo"),
    out: Annotated[
        str | None, typer.Option(metavar="FILE.png", help="The picture. Default: DIR/demo.png.")
    ] = None,
    data_dir: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="Default: DIR/data, so that it is never taken for your real data."
        ),
    ] = None,
) -> None:
    """Make synthetic downloads, build and load all three datasets, and draw them."""
    from sartorius_cassava_datasets.cli import demo
    from sartorius_cassava_datasets.pictures.output_files import picture_path, save_picture

    folder = folder.expanduser()
    picture = picture_path(out or folder / "demo.png")
    data_dir = data_dir or str(folder / "data")
    import_tensorflow_quietly()
    for loaded in demo.build_and_load(folder / "downloads", data_dir):
        splits = ", ".join(f"{split} {count}" for split, count in loaded.examples.items())
        shapes = ", ".join(f"{key} {shape}" for key, shape in loaded.batch.items())
        print(f"{loaded.name}: {splits}\n  a batch: {shapes}")
    save_picture(demo.draw(data_dir), picture)
    print(f"Downloads: {folder / 'downloads'}\nPrepared data: {data_dir}\nPicture: {picture}")


def build_command(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME[/CONFIG]...", help="Such as cassava_leaf_disease/224px. See `scd list`."
        ),
    ],
    source: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The download: its folder, parent folder or zip."),
    ] = None,
    data_dir: DataDir = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
    skip_bad: options.SkipBad = False,
    num_shards: options.NumShards = None,
    num_folds: options.NumFolds = None,
    seed: options.Seed = None,
    folds: options.Folds = None,
    exclude: options.Exclude = None,
    like: options.Like = None,
    allow_leaks: options.AllowLeaks = False,
    allow_edits: Annotated[
        bool, typer.Option("--allow-edits", help="Your edits to the builder change no example.")
    ] = False,
    beam_options: options.BeamOptions = None,
    imports: options.Imports = None,
    as_json: Json = False,
) -> None:
    """Build datasets from their downloads, decoding each image once."""
    options.run_imports(imports)
    results = build(
        *names,
        source=source,
        data_dir=data_dir,
        overwrite=overwrite,
        workers=workers,
        beam_options=options.beam_flags(beam_options),
        num_folds=num_folds,
        seed=seed,
        folds=folds,
        exclude=exclude or None,
        skip_bad=skip_bad or None,
        num_shards=num_shards,
        like=like,
        allow_leaks=allow_leaks or None,
        allow_edits=allow_edits,
    )
    print_results(results, as_json)


def list_command(data_dir: DataDir = None, as_json: Json = False) -> None:
    """List the datasets, their configs, and what is prepared."""
    by_root = {place: list_prepared(place) for place in data_roots(data_dir)}
    root = next(iter(by_root))
    everything = [pair for prepared in by_root.values() for pair in prepared]
    names = sorted({manifest.name for _, manifest in everything})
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
        listed = [summary(manifest, str(path)) for path, manifest in everything]
        print_json({"data_dir": str(root), "datasets": datasets, "prepared": listed})
        return
    width = max(map(len, builders))
    print("Datasets and their resolutions, the default first:")
    for name, builder in builders.items():
        print(f"  {name:{width}}  {' '.join(builder.RESOLUTIONS)}")
    print("A config is <resolution>[_tile<N>][_raw][_fold<k>], as in 256px_fold0.")
    print("Any of <N>px, <H>x<W>px, max<N>px and <S>um is a resolution, listed or not.")
    for place, prepared in by_root.items():
        print(f"\nPrepared in {place}:" if prepared else f"\nNothing is prepared in {place}.")
        for _, manifest in prepared:
            print(f"  {describe(manifest)}")


def verify_command(name: Name, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Check prepared data against its manifest, and print its fingerprint."""
    result = verify(name, data_dir)
    if as_json:
        print_json({"ok": result.ok, **dataclasses.asdict(result)})
    if not result.ok:
        raise DataError("\n  ".join([f"{result.name} is damaged:", *result.problems]))
    if not as_json:
        examples = sum(result.examples.values())
        print(f"{result.name} is whole: {examples:,} examples in {result.shards} shards.")
        print(f"Fingerprint: {result.fingerprint}")
