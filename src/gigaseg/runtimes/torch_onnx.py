"""Writing a network as an ONNX file."""

import logging
import warnings

import torch

from gigaseg.core.errors import GigasegError
from gigaseg.core.spec import ModelSpec
from gigaseg.models.segmenter import Segmenter
from gigaseg.runtimes.onnx_file import SPEC_KEY
from gigaseg.runtimes.openvino_runtime import core
from gigaseg.runtimes.torch_graph import Graph, difference_from, export_graph


def as_onnx(network: Segmenter, spec: ModelSpec) -> tuple[bytes, float]:
    """Return the file's content, and how far its scores are from PyTorch's."""
    graph = Graph(network, spec)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        exported, _ = export_graph(graph)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(exported, output_names=["scores"], verbose=False)
    except RuntimeError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0][:200]
        raise GigasegError(f"This network cannot be written as ONNX ({cause}).") from error
    assert program is not None
    # The exporter notes on each node where its source code lies on this machine.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.graph.metadata_props.clear()
    program.model.metadata_props[SPEC_KEY] = spec.text()
    content = program.model_proto.SerializeToString()
    return content, difference_from(graph, core().read_model(content))
