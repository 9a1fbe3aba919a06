"""An ONNX file, be it gigaseg's export or a user's own. OpenVINO runs it, in float32."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from gigaseg.core.errors import GigasegError
from gigaseg.core.spec import ForeignSpec, ModelSpec
from gigaseg.runtimes.choice import Choice
from gigaseg.runtimes.compiled_file import StoredGraph, serialised
from gigaseg.runtimes.foreign_runtime import ForeignRuntime
from gigaseg.runtimes.foreign_spec import Facts, Scaling, foreign_spec
from gigaseg.runtimes.openvino_import import has_openvino
from gigaseg.runtimes.openvino_runtime import CompiledGraph, OpenVINORuntime, Precision, core
from gigaseg.runtimes.runtime import Lanes, Runtime
from gigaseg.runtimes.score_cells import Floats

SPEC_KEY = "gigaseg"
MOST_BANDS_LAST = 31
"""No side of a window is so short."""


def is_onnx(model: Path) -> bool:
    return model.suffix.lower() == ".onnx" and not model.is_dir()


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    spec: ModelSpec | ForeignSpec
    graph: Any
    """OpenVINO's, or its layers and weights on another machine."""
    digest: str

    @classmethod
    def read(cls, path: Path, given: Facts) -> Self:
        if not path.is_file():
            raise GigasegError(f"{path} does not exist. Expected an ONNX file.")
        if not has_openvino():
            raise GigasegError(f"{path} needs OpenVINO, which is not installed.")
        try:
            graph = core().read_model(path)
        except RuntimeError as error:
            raise GigasegError(
                f"{path} is damaged, or has an operator that OpenVINO lacks. Export it again."
            ) from error
        spec: ModelSpec | ForeignSpec
        if graph.has_rt_info(["framework", SPEC_KEY]):
            spec = ModelSpec.parse(graph.get_rt_info(["framework", SPEC_KEY]).astype(str), path)
            digest = hashlib.sha256(path.read_bytes())
        else:
            stated = _stated(graph, path)
            if stated.normalise and given.normalise:
                raise GigasegError(f"{path} takes bytes as they are. Leave out --normalise.")
            spec = foreign_spec(_Forward(graph, None, ""), str(path), given.over(stated))
            # Its weights may lie in other files.
            digest = hashlib.sha256(b"".join(serialised(graph)))
        return cls(path, spec, graph, digest.hexdigest())

    def open(self, choice: Choice) -> Runtime:
        if choice.device not in ("auto", "cpu") or choice.runtime not in ("auto", "float32"):
            self.network()
        graph = core().read_model(*self.graph) if isinstance(self.graph, tuple) else self.graph
        if isinstance(self.spec, ForeignSpec):
            return ForeignRuntime(_Forward(graph, choice.worker_threads, self.digest), self.spec)
        compiled = CompiledGraph.of(graph.clone, Precision(), choice.worker_threads)
        return OpenVINORuntime(compiled, self.spec, self.digest)

    def network(self) -> NoReturn:
        raise GigasegError(
            f"{self.path} runs only in OpenVINO, on the CPU. For PyTorch, name its run."
        )

    def portable(self) -> Self:
        stored: StoredGraph = serialised(self.graph)
        return replace(self, graph=stored)


class _Forward:
    def __init__(self, graph: Any, threads: int | None, digest: str) -> None:
        self._bands_last = _has_bands_last(_sides(graph))
        self._type = graph.input(0).get_element_type().to_dtype()
        self._graph = CompiledGraph.of(graph.clone, Precision(), threads)
        self.description, self.digest = self._graph.description, digest

    def lanes(self, spec: ForeignSpec) -> AbstractContextManager[Lanes]:
        return self._graph.lanes()

    @contextmanager
    def scores(self, image: Floats) -> Iterator[Floats]:
        image = np.moveaxis(image, 0, -1) if self._bands_last else image
        batch = np.ascontiguousarray(image[None], self._type)
        with self._graph.output({self._graph.names[0]: batch}) as found:
            yield np.moveaxis(found, -1, 1) if self._bands_last and found.ndim == 4 else found


def _sides(graph: Any) -> list[int | None]:
    shape = graph.input(0).get_partial_shape()
    return [n.get_length() if n.is_static else None for n in shape] if shape.rank.is_static else []


def _has_bands_last(sides: list[int | None]) -> bool:
    return sides[3] is not None and sides[3] <= MOST_BANDS_LAST


def _stated(graph: Any, path: Path) -> Facts:
    if len(graph.inputs) != 1 or len(sides := _sides(graph)) != 4:
        shapes = ", ".join(str(port.get_partial_shape()) for port in graph.inputs)
        raise GigasegError(
            f"{path} takes {shapes}; expected one batch of images. Export it with that input."
        )
    bands, height, width = [sides[3], *sides[1:3]] if _has_bands_last(sides) else sides[1:]
    takes_bytes = graph.input(0).get_element_type().to_dtype() == np.uint8
    return Facts(
        bands=bands,
        normalise=Scaling((0,), (1,), is_for_bytes=True) if takes_bytes else None,
        one_size=(height, width) if height and width else None,
    )
