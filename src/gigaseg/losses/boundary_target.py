"""Where the boundaries of a label map are. An edge against ignored pixels is not one."""

import numpy as np
import torch
from torch import Tensor

from gigaseg.core.classes import IGNORE
from gigaseg.core.extras import import_extra
from gigaseg.core.settings import LossSettings
from gigaseg.losses.terms import dilate


def boundary_target(labels: Tensor, settings: LossSettings) -> Tensor:
    """(B, H, W) labels to a boolean mask of the same shape."""
    find_edges = _canny_edges if settings.boundary_target == "canny" else _neighbour_edges
    return dilate(find_edges(labels), settings.boundary_dilation) & (labels != IGNORE)


def _neighbour_edges(labels: Tensor) -> Tensor:
    """Pixels with another label above, below or beside them, however classes are numbered."""
    valid = labels != IGNORE
    edges = torch.zeros_like(valid)
    for before, after in ((np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:, :, :-1], np.s_[:, :, 1:])):
        differs = (labels[before] != labels[after]) & valid[before] & valid[after]
        edges[before] |= differs
        edges[after] |= differs
    return edges


def _canny_edges(labels: Tensor) -> Tensor:
    """The paper's letter: Canny on the class ids."""
    canny = import_extra("skimage.feature", "canny", "loss.boundary_target=canny").canny
    edges = [canny(ids.astype(np.float32), mask=ids != IGNORE) for ids in labels.cpu().numpy()]
    return torch.from_numpy(np.stack(edges)).to(labels.device)
