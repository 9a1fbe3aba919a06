"""Running a graph in OpenVINO, on a CPU."""

import io
import platform
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from importlib import import_module
from typing import Any, Literal, NamedTuple, Self

from numpy.typing import NDArray

from gigaseg.core.settings import Settings
from gigaseg.core.spec import ModelSpec
from gigaseg.core.threads import get_thread_count
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import Patch
from gigaseg.raster.surroundings import Surroundings
from gigaseg.runtimes.graph_inputs import Inputs, graph_inputs
from gigaseg.runtimes.openvino_import import import_silenced
from gigaseg.runtimes.runtime import Lanes
from gigaseg.runtimes.score_cells import CellRuntime, ScoreCells

LANES = 2
"""Blocks at once, on half the cores each, so that no core idles while one is read."""
_ARCHITECTURE_NAMES = {"AMD64": "x86_64", "ARM64": "aarch64", "arm64": "aarch64"}
"""Linux's names for what Windows and macOS report."""
_BINDINGS = threading.Lock()
"""OpenVINO's Python layer deadlocks if two threads are the first to hand it an array."""


class Precision(Settings):
    graph: Literal["float", "int8"] = "float"
    bfloat16: bool = False
    float16: bool = False
    """These two are for the layers that are not in int8."""

    @property
    def float_type(self) -> str:
        return "bfloat16" if self.bfloat16 else "float16" if self.float16 else "float32"

    def __str__(self) -> str:
        return "int8" if self.graph == "int8" else self.float_type


class LaneLayout(NamedTuple):
    lane_count: int
    threads_per_lane: int

    @classmethod
    def create(cls, worker_threads: int | None = None) -> Self:
        """A cluster worker runs one lane per thread."""
        if worker_threads:
            return cls(worker_threads, 1)
        lane_count = min(LANES, get_thread_count())
        return cls(lane_count, get_thread_count() // lane_count)


@cache
def core() -> Any:
    return import_silenced("openvino").Core()


def cpu_name() -> str:
    return str(core().get_property("CPU", "FULL_DEVICE_NAME")).strip()


def get_half_precision() -> Precision:
    """Return the CPU's native 16-bit type, or float32 if it has none."""
    capabilities = core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    has_bfloat16 = "BF16" in capabilities
    return Precision(bfloat16=has_bfloat16, float16="FP16" in capabilities and not has_bfloat16)


def instructions() -> frozenset[str]:
    """Name what decides how this CPU rounds and saturates in low precision."""
    flags = import_module("numpy._core._multiarray_umath").__cpu_features__
    exact = {name for name in ("AVX512VNNI", "ASIMDDP") if flags.get(name)}
    half = get_half_precision()
    half_types = ["BF16"] if half.bfloat16 else ["FP16"] if half.float16 else []
    # NumPy does not report AVX-VNNI, so without these only the same kind of CPU will do.
    return normalize_instructions({platform.machine(), *(exact or {cpu_name()}), *half_types})


def normalize_instructions(names: Iterable[str]) -> frozenset[str]:
    return frozenset(_ARCHITECTURE_NAMES.get(name, name) for name in names)


def settings_for(precision: Precision, thread_count: int) -> dict[str, Any]:
    hints = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
    return {
        "INFERENCE_PRECISION_HINT": hints[precision.float_type],
        # With several streams, OpenVINO 2026.5 often compiles an int8 graph wrongly.
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": thread_count,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }


class CompiledGraph:
    """Any thread may run it."""

    def __init__(
        self,
        compile_lane: Callable[[dict[str, Any]], Any],
        precision: Precision,
        worker_threads: int | None = None,
    ) -> None:
        """`compile_lane` takes OpenVINO's properties, and returns a compiled model."""
        self.description = f"OpenVINO on cpu in {precision}"
        self._count, threads_per_lane = LaneLayout.create(worker_threads)
        self._compile = partial(compile_lane, settings_for(precision, threads_per_lane))
        self._compiled = self._compile()
        self.names: list[str] = [port.any_name for port in self._compiled.inputs]
        self._building = threading.Lock()
        # The later lanes are compiled only once two blocks come at the same time.
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        for request in [*[None] * (self._count - 1), self._compiled.create_infer_request()]:
            self._idle.put(request)

    @classmethod
    def of(
        cls, read: Callable[[], Any], precision: Precision, worker_threads: int | None = None
    ) -> Self:
        def compile_lane(properties: dict[str, Any]) -> Any:
            return core().compile_model(read(), "CPU", properties)

        return cls(compile_lane, precision, worker_threads)

    def exported(self) -> bytes:
        """Return the compiled graph, which loads faster than it compiles."""
        self._compiled.export_model(stream := io.BytesIO())
        return stream.getvalue()

    @contextmanager
    def lanes(self) -> Iterator[Lanes]:
        yield Lanes(self._count, fewest_blocks=2)

    @contextmanager
    def output(self, inputs: Inputs) -> Iterator[NDArray[Any]]:
        """It lies in the request's own memory, and lasts until that is used again."""
        request = self._idle.get()
        try:
            if request is None:
                with self._building:
                    request = self._compile().create_infer_request()
            with _BINDINGS:
                request.start_async({name: inputs[name] for name in self.names}, share_inputs=True)
            request.wait()
            with _BINDINGS:
                found = request.get_output_tensor(0).data
            yield found
        finally:
            self._idle.put(request)


class OpenVINORuntime(CellRuntime):
    def __init__(self, graph: CompiledGraph, spec: ModelSpec, digest: str = "") -> None:
        self.graph, self.spec, self.description = graph, spec, graph.description
        self.fingerprint = f"{self.description} with {sorted(instructions())}, {digest}"

    def lanes(self) -> AbstractContextManager[Lanes]:
        return self.graph.lanes()

    @contextmanager
    def _scores(
        self, patch: Patch, scale: Scale, around: Surroundings | None
    ) -> Iterator[ScoreCells]:
        inputs, canvas = graph_inputs(patch, scale, around, self.spec)
        with self.graph.output(inputs) as scores:
            yield ScoreCells(scores[0], len(self.spec.classes), canvas)
