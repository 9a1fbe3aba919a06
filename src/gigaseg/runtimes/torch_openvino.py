"""Converting a network for OpenVINO."""

from typing import Any

from gigaseg.runtimes.openvino_import import import_silenced
from gigaseg.runtimes.torch_graph import Graph, difference_from, export_graph


def convert_to_openvino(graph: Graph) -> Any:
    """Return a checked `openvino.Model`. Its node names start with the path of their module."""
    program, sample = export_graph(graph)
    model = import_silenced("openvino").convert_model(program)
    module_paths = {
        node.name: path
        for node in program.graph.nodes
        for path, _ in node.meta.get("nn_module_stack", {}).values()
    }
    for operation in model.get_ops():
        name = operation.get_friendly_name()
        if "/" in name and (path := module_paths.get(name.partition("/")[0])):
            operation.set_friendly_name(f"{path}/{name}")
    # An input also takes the names of the casts that do not change it, as for a float image.
    for port in model.inputs:
        port.set_names(port.names & sample.keys())
    # The converter frees every dimension, and only the height and the width vary.
    shapes = {name: [*x.shape[:2], -1, -1][: x.ndim] for name, x in sample.items()}
    model.reshape({port.any_name: shapes[port.any_name] for port in model.inputs})
    difference_from(graph, model)
    return model
