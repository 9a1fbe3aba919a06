"""A model's compiled graphs, stored beside its weights. Without them, PyTorch runs it."""

import hashlib
import io
import tempfile
import zipfile
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, PlainSerializer

from gigaseg.core import format_1_digests
from gigaseg.core.digests import DIGEST_VERSION, compute_digest
from gigaseg.core.settings import Settings
from gigaseg.core.spec import COMPILED_FILE, WEIGHTS_FILE, ModelSpec
from gigaseg.runtimes.openvino_import import import_silenced
from gigaseg.runtimes.openvino_runtime import (
    CompiledGraph,
    OpenVINORuntime,
    Precision,
    core,
    cpu_name,
    instructions,
    normalize_instructions,
)

_RECORD, _READY = "record.json", "ready.blob"
StoredGraph = tuple[bytes, bytes]
"""Its layers and its weights."""


class UnusableCompiledFileError(Exception):
    """Its text is the reason why PyTorch runs the model instead."""


class Record(Settings):
    digest_version: Literal[1, 2] = 1
    source: str
    """A digest of the model that the graphs were made from."""
    precision: Precision
    loss: float
    """Of mIoU on the val data, against float32."""
    instructions: Annotated[
        frozenset[str], AfterValidator(normalize_instructions), PlainSerializer(sorted)
    ]
    """Of the CPU on which that was measured."""
    machine: str | None
    """What the ready graph was compiled for, if there is one."""


def source_digest(folder: Path, spec: ModelSpec, version: int = DIGEST_VERSION) -> str:
    with (folder / WEIGHTS_FILE).open("rb") as file:
        weights = hashlib.file_digest(file, "sha256").hexdigest()
    if version == 1:
        return format_1_digests.compute_model_digest(weights, spec)
    return compute_digest({"weights": weights, **spec.get_stored_definition()})


def machine(version: int = DIGEST_VERSION) -> str:
    description = import_silenced("openvino").__version__, cpu_name(), sorted(instructions())
    if version == 1:
        stream_range = core().get_property("CPU", "RANGE_FOR_STREAMS")
        return format_1_digests.compute_machine_digest(description, stream_range)
    return compute_digest(description)


def serialised(graph: Any) -> StoredGraph:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "graph.xml")
        import_silenced("openvino").save_model(graph, path, compress_to_fp16=False)
        return path.read_bytes(), path.with_suffix(".bin").read_bytes()


def from_graph(
    graph: StoredGraph,
    precision: Precision,
    spec: ModelSpec,
    source: str = "",
    worker_threads: int | None = None,
) -> OpenVINORuntime:
    compiled = CompiledGraph.of(lambda: core().read_model(*graph), precision, worker_threads)
    return OpenVINORuntime(compiled, spec, source)


def from_ready(
    ready: bytes,
    precision: Precision,
    spec: ModelSpec,
    source: str = "",
    worker_threads: int | None = None,
) -> OpenVINORuntime:
    def compile_lane(properties: dict[str, Any]) -> Any:
        return core().import_model(io.BytesIO(ready), "CPU", properties)

    return OpenVINORuntime(
        CompiledGraph(compile_lane, precision, worker_threads), spec, source + _READY
    )


def packed(record: Record, graphs: dict[str, StoredGraph], ready: bytes) -> bytes:
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(_RECORD, record.model_dump_json(indent=2))
        archive.writestr(_READY, ready)
        for name, (layers, weights) in graphs.items():
            archive.writestr(f"{name}.xml", layers)
            archive.writestr(f"{name}.bin", weights)
    return stream.getvalue()


def load_compiled(
    folder: Path, spec: ModelSpec, float32: bool = False, worker_threads: int | None = None
) -> OpenVINORuntime:
    if not (folder / COMPILED_FILE).exists():
        raise UnusableCompiledFileError(f"the run has no {COMPILED_FILE}")
    try:
        with zipfile.ZipFile(folder / COMPILED_FILE) as archive:
            record = Record.model_validate_json(archive.read(_RECORD))
            if record.source != source_digest(folder, spec, record.digest_version):
                raise UnusableCompiledFileError(f"{COMPILED_FILE} belongs to another model")
            checked = record.instructions <= instructions()
            precision = record.precision if checked and not float32 else Precision()
            if precision == record.precision and record.machine == machine(record.digest_version):
                runtime = from_ready(
                    archive.read(_READY), precision, spec, record.source, worker_threads
                )
            else:
                graph = (
                    archive.read(f"{precision.graph}.xml"),
                    archive.read(f"{precision.graph}.bin"),
                )
                runtime = from_graph(graph, precision, spec, record.source, worker_threads)
    except (OSError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise UnusableCompiledFileError(
            f"{COMPILED_FILE} is damaged, or needs a newer gigaseg or OpenVINO"
        ) from error
    if precision != Precision():
        runtime.description += f", which changed mIoU by {-100 * record.loss:+.2f} on the val data"
    elif not checked and record.precision != precision:
        runtime.description += f", as {record.precision} was checked on another kind of CPU"
    return runtime
