"""The commands that make maps, and those that take them."""

from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

import gigaseg
from gigaseg.cli import options, results
from gigaseg.cli.terminal import printable, terminal


def predict(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A run, an ONNX file, or another library's folder.")
    ],
    source: Annotated[str, Argument(metavar="INPUT", help="An image, its URL, or a folder.")],
    out: Annotated[Path, Option(metavar="PATH", help="A .tif or .png, or a folder of maps.")],
    aoi: options.Aoi = None,
    bands: options.Bands = None,
    polygons: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Also write a .gpkg, .geojson or .fgb; or a folder, for one an image.",
        ),
    ] = None,
    only: options.Only = None,
    min_area: options.MinArea = 0,
    no_simplify: options.NoSimplify = False,
    square: options.Square = False,
    probabilities: Annotated[
        Path | None,
        Option(metavar="PATH", help="Also write each class's, in percent: a .tif, or a folder."),
    ] = None,
    areas: Annotated[
        Path | None, Option(metavar="CSV", help="Also write each map's area per class.")
    ] = None,
    threshold: options.Threshold = None,
    no_resample: options.NoResample = False,
    benchmark: options.Benchmark = None,
    splits: options.Splits = None,
    split: options.Split = None,
    submission: Annotated[
        bool, Option("--submission", help="Map the test split as the benchmark's server takes it.")
    ] = False,
    mode: options.Mode = None,
    scales: options.Scales = None,
    flip: options.Flip = None,
    classes: Annotated[
        Path | None,
        Option(metavar="CSV", help="The classes of your own model."),
    ] = None,
    normalise: options.Normalise = None,
    window: options.Window = None,
    device: options.Devices = "auto",
    runtime: options.Runtime = "auto",
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Map an image of any size, or a folder of images."""
    with terminal() as reporter:
        result = gigaseg.predict(
            model, source, out, aoi=aoi, bands=bands, resample=not no_resample,
            polygons=polygons, only=only or (), min_area=min_area, simplify=not no_simplify,
            square=square, probabilities=probabilities, areas=areas, threshold=threshold,
            classes=classes, normalise=normalise, window=options.window_of(window),
            benchmark=benchmark, splits=splits, split=split, scheduler=scheduler,
            submission=submission, mode=cast(Any, mode), scales=options.scales_of(scales),
            flip=flip, device=device, runtime=cast(Any, runtime), overwrite=overwrite,
            threads=threads, reporter=reporter,
        )  # fmt: skip
    results.show_prediction(result, out)
    if result.polygons is not None:
        results.show_polygons(result.polygons, polygons)
    reporter.fail_for([*result.failures.values()])


def evaluate(
    subject: Annotated[
        Path, Argument(metavar="MODEL_OR_PREDICTIONS", help="A model, or finished maps.")
    ],
    data: options.Data,
    labels: options.Labels = None,
    classes: options.Classes = None,
    class_field: options.ClassField = None,
    aoi: options.Aoi = None,
    bands: options.Bands = None,
    bare_ground: options.BareGround = None,
    line_width: options.LineWidth = None,
    no_resample: options.NoResample = False,
    benchmark: options.Benchmark = None,
    splits: options.Splits = None,
    split: options.Split = None,
    mode: options.Mode = None,
    scales: options.Scales = None,
    flip: options.Flip = None,
    threshold: options.Threshold = None,
    normalise: options.Normalise = None,
    window: options.Window = None,
    boundary_width: Annotated[
        int, Option(metavar="PX", help="How far inside a region boundary IoU looks.")
    ] = 5,
    as_json: options.AsJson = False,
    device: options.Devices = "auto",
    runtime: options.Runtime = "auto",
    threads: options.Threads = None,
) -> None:
    """Score a model, or its maps, against labels."""
    with terminal() as reporter:
        scores = gigaseg.evaluate(
            subject, data, labels=labels, classes=classes, class_field=class_field, aoi=aoi,
            bands=bands, bare_ground=cast(Any, bare_ground), line_width=line_width,
            benchmark=benchmark, splits=splits, split=split, resample=not no_resample,
            mode=cast(Any, mode), scales=options.scales_of(scales), flip=flip,
            threshold=threshold, normalise=normalise, window=options.window_of(window),
            boundary_width=boundary_width, device=device, runtime=cast(Any, runtime),
            threads=threads, reporter=reporter,
        )  # fmt: skip
    (results.show_json if as_json else results.show_scores)(scores)


def view(
    image: Annotated[str, Argument(metavar="IMAGE", help="An image, or its URL.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    prediction: Annotated[Path | None, Option(metavar="MASK", help="A map of the image.")] = None,
    truth: Annotated[Path | None, Option(metavar="LABELS", help="Its mask, or shapes.")] = None,
    classes: options.Classes = None,
    class_field: options.ClassField = None,
    aoi: options.Aoi = None,
    bands: options.Bands = None,
    bare_ground: options.BareGround = None,
    line_width: options.LineWidth = None,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a page that zooms over an image, its map and its errors."""
    with terminal() as reporter:
        result = gigaseg.view(
            image, out, prediction=prediction, truth=truth, classes=classes,
            class_field=class_field, aoi=aoi, bands=bands, bare_ground=cast(Any, bare_ground),
            line_width=line_width, overwrite=overwrite, threads=threads, reporter=reporter,
        )  # fmt: skip
    if result.scores:
        results.show_scores(result.scores)
    print(f"Open {printable(result.page)} in a browser.")


def polygons(
    source: Annotated[Path, Argument(metavar="MAP", help="A finished map, or any mask.")],
    out: Annotated[Path, Option(metavar="FILE", help="A .gpkg, .geojson or .fgb.")],
    classes: options.Classes = None,
    only: options.Only = None,
    min_area: options.MinArea = 0,
    no_simplify: options.NoSimplify = False,
    square: options.Square = False,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn a finished map into polygons."""
    with terminal() as reporter:
        result = gigaseg.polygons(
            source, out, classes=classes, only=only or (), min_area=min_area,
            simplify=not no_simplify, square=square, overwrite=overwrite,
            threads=threads, reporter=reporter,
        )  # fmt: skip
    results.show_polygons(result.count, result.path)
