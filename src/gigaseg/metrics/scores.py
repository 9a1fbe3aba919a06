"""From counts to scores. All are fractions; None stands for 'no pixels to score'."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from gigaseg.core.html_table import html_table
from gigaseg.core.wording import SCORE_TITLES, in_percent
from gigaseg.metrics.counts import Counts


@dataclass(frozen=True)
class ClassScores:
    name: str
    pixels: int
    """How many the truth has."""
    iou: float | None
    f1: float | None
    precision: float | None
    recall: float | None
    boundary_iou: float | None

    @property
    def cells(self) -> list[str]:
        """Under SCORE_TITLES."""
        return [
            *map(in_percent, (self.iou, self.f1, self.precision, self.recall, self.boundary_iou))
        ]


@dataclass(frozen=True)
class BenchmarkScores:
    name: str
    split: str
    rule: str
    """What the means are over."""
    others: dict[str, float]


@dataclass(frozen=True)
class Scores:
    """Counts are pooled over all images. Means are over the classes that the truth has."""

    miou: float
    f1: float
    accuracy: float
    boundary_iou: float | None
    classes: tuple[ClassScores, ...]
    benchmark: BenchmarkScores | None = None

    @staticmethod
    def from_record(record: dict[str, Any]) -> Scores:
        """Undo `dataclasses.asdict`. Other keys are passed over."""
        return TypeAdapter(Scores).validate_python(record)

    def _repr_html_(self) -> str:
        mean = ClassScores("mean", 0, self.miou, self.f1, None, None, self.boundary_iou)
        rows = [(row.name, *row.cells) for row in (*self.classes, mean)]
        return html_table(("class", *SCORE_TITLES), rows)

    @property
    def absent(self) -> list[str]:
        return [scores.name for scores in self.classes if not scores.pixels]


Scorer = Callable[[Counts], Scores]


def scores_of(counts: Counts, names: list[str], averaged: Iterable[int] | None = None) -> Scores:
    confusion, classes = counts.confusion, []
    for index, name in enumerate(names):
        hits = int(confusion[index, index])
        true, predicted = int(confusion[index].sum()), int(confusion[:, index].sum())
        band_overlap, band_union = int(counts.band_overlap[index]), int(counts.band_union[index])
        classes.append(
            ClassScores(
                name=name,
                pixels=true,
                iou=_ratio(hits, true + predicted - hits),
                f1=_ratio(2 * hits, true + predicted),
                precision=_ratio(hits, predicted),
                recall=_ratio(hits, true),
                boundary_iou=_ratio(band_overlap, band_union),
            )
        )
    present = [scores for scores in classes if scores.pixels]
    if averaged is not None:
        present = [classes[index] for index in averaged]
    return Scores(
        miou=_mean(scores.iou for scores in present) or 0.0,
        f1=_mean(scores.f1 for scores in present) or 0.0,
        accuracy=_ratio(int(confusion.trace()), int(confusion.sum())) or 0.0,
        boundary_iou=_mean(scores.boundary_iou for scores in present),
        classes=tuple(classes),
    )


def _ratio(part: float, whole: int) -> float | None:
    return part / whole if whole else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return _ratio(sum(known), len(known))
