"""How fine the labels and the images are, from a sample of windows."""

from collections.abc import Iterable

import numpy as np

from gigaseg.core.classes import IGNORE, Labels
from gigaseg.raster.source import Patch

REDUCTIONS = (2, 4, 8)


def label_losses(windows: Iterable[Labels]) -> tuple[float, ...]:
    """Per reduction, the largest share of any class's pixels that would get another label."""
    lost, held = np.zeros((len(REDUCTIONS), IGNORE + 1)), np.zeros(IGNORE + 1)
    for labels in windows:
        held += np.bincount(labels.ravel(), minlength=IGNORE + 1)
        for row, factor in zip(lost, REDUCTIONS, strict=True):
            down, across = (
                np.minimum(np.arange(side) // factor * factor + factor // 2, side - 1)
                for side in labels.shape
            )
            row += np.bincount(labels[labels != labels[down][:, across]], minlength=IGNORE + 1)
    return tuple((lost / held.clip(min=1))[:, :IGNORE].max(1).tolist())


def contrast(patches: Iterable[Patch], deviations: tuple[float, ...]) -> float:
    """Return the usual difference between pixels two apart, in deviations of their band."""
    found = []
    for pixels, valid in patches:
        values = pixels[:, ::2, ::2] / np.array(deviations)[:, None, None]
        if valid is not None:
            values[:, ~valid[::2, ::2]] = np.nan
        steps = np.abs(np.diff(values))
        if (finite := np.isfinite(steps)).any():
            found.append(steps[finite].mean())
    return float(np.mean(found)) if found else 0.0
