"""gigaseg.export"""

from dataclasses import dataclass
from pathlib import Path

from gigaseg.api import PathLike
from gigaseg.api.opening import folder_of
from gigaseg.core.errors import GigasegError
from gigaseg.core.extras import import_extra
from gigaseg.core.outputs import refuse_to_replace, write_whole
from gigaseg.core.spec import ModelSpec
from gigaseg.core.threads import apply_threads_keyword
from gigaseg.runtimes.onnx_file import is_onnx
from gigaseg.runtimes.openvino_import import has_openvino


@dataclass(frozen=True)
class ExportResult:
    path: Path
    difference: float
    """From PyTorch's scores, as a share of the largest."""


@apply_threads_keyword
def export(
    model: PathLike, out: PathLike, *, threads: int | None = None, overwrite: bool = False
) -> ExportResult:
    """Write a model as one ONNX file, with its normalisation and classes."""
    folder, path = folder_of(model), Path(out)
    spec = ModelSpec.read(folder)
    refuse_to_replace(path, overwrite)
    if not is_onnx(path):
        raise GigasegError(f"{path} is no name for an ONNX file. End it in .onnx.")
    if not has_openvino():
        raise GigasegError("An export is checked in OpenVINO, which is not installed.")
    import_extra("onnxscript", "onnx", "Exporting")

    from gigaseg.runtimes.torch_device import Compute
    from gigaseg.runtimes.torch_model import load_network
    from gigaseg.runtimes.torch_onnx import as_onnx

    with Compute.pick("cpu").use_threads():
        content, difference = as_onnx(load_network(folder, spec), spec)
    write_whole(path, content)
    return ExportResult(path, difference)
