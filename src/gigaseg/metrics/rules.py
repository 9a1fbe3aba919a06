"""What each benchmark's papers mean by mIoU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gigaseg.metrics.counts import Counts, Tally
from gigaseg.metrics.scores import BenchmarkScores, Scores, scores_of

Others = Callable[[Tally], dict[str, float]]
"""Further figures, from the confusion matrix."""


@dataclass(frozen=True)
class Rule:
    text: str
    skipped: int = 0
    """So many of the first classes stay in the matrix, but out of the means."""
    others: Others | None = None

    def score(self, counts: Counts, names: list[str], benchmark: str, split: str) -> Scores:
        """A class that is predicted but absent counts as 0, as in the benchmarks' own scripts."""
        confusion = counts.confusion
        occurring = confusion.sum(1) + confusion[:, :-1].sum(0) > 0
        scores = scores_of(
            counts, names, [i for i in np.flatnonzero(occurring).tolist() if i >= self.skipped]
        )
        others = self.others(confusion) if self.others else {}
        return replace(scores, benchmark=BenchmarkScores(benchmark, split, self.text, others))


def _mean_iou(confusion: Tally, classes: slice = slice(None)) -> float:
    hits = confusion.diagonal()
    hits, union = hits[classes], (confusion.sum(1) + confusion[:, :-1].sum(0) - hits)[classes]
    return float((hits[union > 0] / union[union > 0]).mean()) if union.any() else 0.0


def without_unknown(confusion: Tally) -> dict[str, float]:
    known = confusion.copy()
    known[0] = 0
    return {"mIoU without unknown pixels": _mean_iou(known, slice(1, None))}


def two_class_mean(confusion: Tally) -> dict[str, float]:
    return {"two-class mean IoU": _mean_iou(confusion)}


def foreground(name: str) -> Others:
    return lambda confusion: {f"{name} IoU": _mean_iou(confusion, slice(1, None))}


def categories(sizes: Sequence[int]) -> Others:
    """Cityscapes also scores groups of consecutive classes."""

    def others(confusion: Tally) -> dict[str, float]:
        starts = np.cumsum([0, *sizes])
        merged = np.add.reduceat(np.add.reduceat(confusion, starts[:-1], 0), starts, 1)
        return {"category mIoU": _mean_iou(merged)}

    return others


def ade20k_score(confusion: Tally) -> dict[str, float]:
    accuracy = float(confusion.trace() / max(confusion.sum(), 1))
    return {"mean of accuracy and mIoU": (accuracy + _mean_iou(confusion)) / 2}
