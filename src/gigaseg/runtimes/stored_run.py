"""A model that gigaseg trained, in its folder."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from gigaseg.core.spec import COMPILED_FILE, WEIGHTS_FILE, ModelSpec
from gigaseg.runtimes.choice import Choice
from gigaseg.runtimes.openvino_import import has_openvino
from gigaseg.runtimes.runtime import Runtime

if TYPE_CHECKING:
    from gigaseg.models.segmenter import Segmenter


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    spec: ModelSpec
    files: dict[str, bytes] | None = None
    """The folder's content, on another machine."""

    def open(self, choice: Choice) -> Runtime:
        float32 = choice.runtime == "float32"
        fallback_reason = None
        if choice.runtime in ("auto", "float32") and choice.is_cpu:
            from gigaseg.runtimes.compiled_file import UnusableCompiledFileError, load_compiled

            try:
                if not has_openvino():
                    raise UnusableCompiledFileError("OpenVINO is not installed")
                with self._on_disk() as folder:
                    return load_compiled(folder, self.spec, float32, choice.worker_threads)
            except UnusableCompiledFileError as error:
                fallback_reason = str(error)

        from gigaseg.runtimes.torch_device import Compute
        from gigaseg.runtimes.torch_runtime import TorchRuntime

        compute = Compute.for_prediction(choice.device, float32)
        compiled = choice.runtime == "pytorch-compiled"
        runtime = TorchRuntime(self.network(), self.spec, compute, compiled, choice.worker_threads)
        if fallback_reason:
            runtime.description += f", as {fallback_reason}"
        return runtime

    def network(self) -> Segmenter:
        from gigaseg.runtimes.torch_model import load_network

        with self._on_disk() as folder:
            return load_network(folder, self.spec)

    def portable(self) -> Self:
        paths = self.folder / WEIGHTS_FILE, *self.folder.glob(COMPILED_FILE)
        return replace(self, files={path.name: path.read_bytes() for path in paths})

    @contextmanager
    def _on_disk(self) -> Iterator[Path]:
        if self.files is None:
            yield self.folder
            return
        with tempfile.TemporaryDirectory(prefix="gigaseg-") as folder:
            for name, content in self.files.items():
                Path(folder, name).write_bytes(content)
            yield Path(folder)
