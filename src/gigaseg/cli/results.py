"""Results, on standard output."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from gigaseg.cli.terminal import printable
from gigaseg.core.errors import some_of
from gigaseg.core.wording import SCORE_TITLES, in_percent
from gigaseg.training.team import is_follower

if TYPE_CHECKING:
    from gigaseg import CheckResult, PredictResult, PretrainResult, Profile, Scores, TrainResult

MOST_LISTED = 10


def show_json(result: Any) -> None:
    from pydantic_core import to_jsonable_python

    def serialize_value(value: object) -> object:
        # pydantic rejects a path that is not UTF-8.
        return str(value) if isinstance(value, Path) else to_jsonable_python(value)

    print(json.dumps(dataclasses.asdict(result), indent=2, default=serialize_value))


def show_check(result: CheckResult) -> None:
    from gigaseg.raster.sampling import range_in_words
    from gigaseg.raster.scale import size_in_words

    if not result.pairs:
        return
    parts = Counter(pair.part for pair in result.pairs)
    print(f"{len(result.pairs)} pair(s): " + ", ".join(f"{n} in {p}" for p, n in parts.items()))
    for pair in result.pairs[:MOST_LISTED]:
        print(printable(f"  {pair.image} + {pair.labels}  {pair.width}x{pair.height}  {pair.part}"))
    if len(result.pairs) > MOST_LISTED:
        print(f"  and {len(result.pairs) - MOST_LISTED} more, which --json lists")
    size = f", with pixels of {size_in_words(result.pixel_size)}" if result.pixel_size else ""
    ranges = some_of([*map(range_in_words, result.ranges)], 16)
    print(f"{len(result.ranges)} band(s) of {result.dtype}{size}. Usual values: {ranges}")
    titles = ("value", "% of train", "% of val")
    rows = ((c.name, c.value, f"{100 * c.train:.3g}", f"{100 * c.val:.3g}") for c in result.classes)
    _show_by_class(titles, rows)
    print(f"Ignored: {in_percent(result.ignored)}% of all pixels", *result.plan, sep="\n")
    if result.picture:
        print(f"Open {printable(result.picture)} to see labels over images.")
    else:
        print("The picture of labels over images could not be written.")
    print(f"{len(result.problems)} problem(s), {len(result.warnings)} warning(s)")


def show_training(result: TrainResult, with_report: bool = True) -> None:
    _show_run(result, f"mIoU {in_percent(result.scores.miou)}", with_report)
    if result.benchmark_scores and not is_follower():
        show_scores(result.benchmark_scores)


def show_pretraining(result: PretrainResult) -> None:
    _show_run(result, f"accuracy {in_percent(result.accuracy)}")


def _show_run(result: TrainResult | PretrainResult, score: str, with_report: bool = True) -> None:
    if is_follower():
        return
    scored = "the val data" if result.val_share == 1 else f"{result.val_share:.0%} of the val data"
    print(
        f"Trained for {result.steps} steps in {result.seconds:.0f} s. The "
        f"{result.recipe.checkpoint} model, with {score} on {scored}, is in {printable(result.run)}"
    )
    if with_report:
        print(f"Open {printable(result.report)} for its report.")


def show_profile(result: Profile) -> None:
    print(
        f"{result.parameters:,} parameters   {result.gmac:,.2f} GMac   "
        f"{result.peak_memory_mb:,.0f} MB at the peak   "
        f"{result.images_per_second:.3g} images/s on {result.device}"
    )


def show_prediction(result: PredictResult, out: object) -> None:
    megapixels = result.pixels / 1e6
    if result.areas:
        _show_by_class(("area", "share"), (row.cells for row in result.areas))
    print(
        f"Mapped {len(result.maps) - len(result.kept_maps)} image(s), {megapixels:,.1f} Mpx, in "
        f"{result.seconds:.1f} s to {printable(out)}"
    )
    if result.kept_maps:
        print(f"Kept {len(result.kept_maps)} map(s) that were up to date")


def show_polygons(count: int, path: object) -> None:
    print(f"Wrote {count:,} polygon(s) to {printable(path)}")


def _show_by_class(titles: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table("class", *(Column(title, justify="right") for title in titles), box=box.SIMPLE)
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False).print(table)


def show_scores(scores: Scores) -> None:
    _show_by_class(SCORE_TITLES, ((row.name, *row.cells) for row in scores.classes))
    print(
        f"mIoU {in_percent(scores.miou)}   F1 {in_percent(scores.f1)}   "
        f"accuracy {in_percent(scores.accuracy)}   boundary IoU {in_percent(scores.boundary_iou)}"
    )
    if benchmark := scores.benchmark:
        for name, figure in benchmark.others.items():
            print(f"{name} {in_percent(figure)}")
        print(f"Split of {benchmark.name}, {printable(benchmark.split)}")
        print(f"Rule: mIoU is the {benchmark.rule}")
