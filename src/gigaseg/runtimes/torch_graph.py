"""A network with its normalisation, as the graph that other runtimes take."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gigaseg.core.errors import GigasegError
from gigaseg.core.settings import CONTEXT_REGION, GraphSegmenterSettings
from gigaseg.core.spec import ModelSpec
from gigaseg.core.threads import get_thread_count
from gigaseg.models.layers import SubpixelClassifier
from gigaseg.models.segmenter import Context, Segmenter
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import ArraySource
from gigaseg.raster.surroundings import read_surroundings
from gigaseg.runtimes.graph_inputs import Inputs, graph_inputs
from gigaseg.runtimes.openvino_runtime import Precision, core, settings_for
from gigaseg.runtimes.torch_folding import folded_copy
from gigaseg.runtimes.torch_inputs import normalised

MOST_DIFFERENCE = 2e-3


class Graph(nn.Module):
    """Takes `graph_inputs`, and gives scores (1, classes, rows, columns) at the output stride.

    Left `unshuffled`, they spare a CPU two passes over every class's scores.
    """

    def __init__(self, network: Segmenter, spec: ModelSpec, unshuffled: bool = False) -> None:
        super().__init__()
        self.network, self.spec, self.unshuffled = folded_copy(network, spec), spec, unshuffled
        self.cpu().eval().requires_grad_(False)

    def forward(
        self,
        image: Tensor,
        valid: Tensor,
        view: Tensor | None = None,
        view_valid: Tensor | None = None,
        corner: Tensor | None = None,
        step: Tensor | None = None,
    ) -> Tensor:
        context, normalisation = None, self.spec.normalisation
        if view is not None:
            assert view_valid is not None and corner is not None and step is not None
            context = Context(normalised(view, normalisation), view_valid, corner, step)
        features = self.network.features(normalised(image, normalisation), valid, context)
        classifier = self.network.classifier
        if self.unshuffled and isinstance(classifier, SubpixelClassifier) and classifier.factor > 1:
            return classifier.unshuffled(features)
        scores: Tensor = classifier(features)
        return scores


def sample_inputs(spec: ModelSpec, down: int, across: int) -> Inputs:
    """Make inputs of seeded noise, of so many of the network's periods and a bit."""
    network = spec.network
    if isinstance(network, GraphSegmenterSettings):
        # Its true period is far longer, and so large a sample takes a minute to export.
        period = max(network.window, network.pooled_cells) * network.encoder_stride
    else:
        period = max(network.period, 64) if network.period <= 256 else network.period // 2
    height, width = down * period + 32, across * period + 64
    mean, std = spec.normalisation.mean, spec.normalisation.std
    random = np.random.default_rng(0)
    coarse = random.normal(size=(height // 16, width // 16, spec.bands)).repeat(16, 0).repeat(16, 1)
    values = (coarse + random.normal(0, 0.3, coarse.shape)) * std + mean
    source = ArraySource(values.clip(0, 255).astype(np.uint8) if spec.dtype == "uint8" else values)
    factor = spec.network.context // CONTEXT_REGION
    around = read_surroundings(source, source.extent, 1, factor) if factor else None
    return graph_inputs(source.read(source.extent), Scale(1, 1), around, spec)[0]


def as_tensors(inputs: Inputs) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in inputs.items()}


def export_graph(graph: Graph) -> tuple[torch.export.ExportedProgram, dict[str, Tensor]]:
    """Export for any height and width, for both OpenVINO and ONNX. Also return the sample."""
    sample = as_tensors(sample_inputs(graph.spec, 3, 5))
    free = {2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO}
    shapes = {name: free if tensor.ndim == 4 else None for name, tensor in sample.items()}
    with warnings.catch_warnings(action="ignore"):
        return torch.export.export(graph, (), sample, dynamic_shapes=shapes), sample


def difference_from(graph: Graph, converted: Any) -> float:
    """Run a converted graph at other sizes than it was made at, and refuse it if it differs.

    Rounding can tip a merge or a threshold, so the worst hundredth of the scores is left out.
    Returns the largest difference of the rest, as a share of the largest score.
    """
    compiled = core().compile_model(converted, "CPU", settings_for(Precision(), get_thread_count()))
    worst = 0.0
    for size in ((3, 1), (0, 0)):
        inputs = sample_inputs(graph.spec, *size)
        found = compiled({port.any_name: inputs[port.any_name] for port in compiled.inputs})[0]
        wanted = graph(**as_tensors(inputs)).numpy()
        gaps = np.abs(found - wanted) if found.shape == wanted.shape else np.ones(1) * np.nan
        share = float(np.quantile(gaps, 0.99) / np.abs(wanted).max())
        if not share <= MOST_DIFFERENCE:
            raise GigasegError(
                f"The converted graph's scores differ from PyTorch's by {share:.2%}."
            )
        worst = max(worst, share)
    return worst
