"""Compiling a trained network for CPUs, in the fastest precision that its val data allows."""

import contextlib
import io
import logging
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from gigaseg.core.digests import DIGEST_VERSION
from gigaseg.core.reporter import Reporter
from gigaseg.core.spec import WEIGHTS_FILE, ModelSpec
from gigaseg.data.scene import Scene
from gigaseg.data.split import Split
from gigaseg.data.survey import Survey
from gigaseg.raster.reduction import read_reduced, view_of
from gigaseg.raster.surroundings import surroundings_of
from gigaseg.runtimes.compiled_file import (
    Record,
    StoredGraph,
    from_graph,
    from_ready,
    machine,
    packed,
    serialised,
    source_digest,
)
from gigaseg.runtimes.graph_inputs import Inputs, graph_inputs
from gigaseg.runtimes.openvino_import import import_silenced
from gigaseg.runtimes.openvino_runtime import (
    OpenVINORuntime,
    Precision,
    get_half_precision,
    instructions,
)
from gigaseg.runtimes.torch_graph import Graph, sample_inputs
from gigaseg.runtimes.torch_model import load_network
from gigaseg.runtimes.torch_openvino import convert_to_openvino
from gigaseg.training.validation import Validator

MOST_LOSS, MOST_MOVED = 0.003, 1e-4
CALIBRATION_SIDE, FEWEST_WINDOWS, MOST_WINDOWS, CALIBRATION_BUDGET = 256, 8, 32, 1 << 30
"""The budget is windows times bytes of weights."""
CHECK_BUDGET, MOST_CHECKED = 7e13, 3e7
"""Pixels times parameters, and pixels, for each precision's check. Fewer make it noisy."""
KEPT_IN_FLOAT = r".*\.(pmt|far_context|relations)[./].*"
"""Merging and graph relations turn on small differences."""
TIMING_SECONDS = 1.5
MIN_TIMING_ROUND_COUNT = 3
INT8_TIME_FACTOR = 0.9
"""int8 wins a near tie, so that noise in the timing seldom changes the selection."""


@dataclass(frozen=True)
class _Candidate:
    name: str
    precision: Precision
    stored: StoredGraph
    runtime: OpenVINORuntime
    create_fallback: Callable[[], _Candidate] | None
    """Creates a more accurate variant, which is worth its calibration only if this one fails."""


def compile_model(
    folder: Path, spec: ModelSpec, split: Split, survey: Survey, reporter: Reporter
) -> bytes | None:
    """Return the content of the compiled file, or None where OpenVINO cannot run the network."""
    reporter.note("Compiling the model for CPUs, and checking it on the val data.")
    affordable = CALIBRATION_BUDGET // (folder / WEIGHTS_FILE).stat().st_size
    count = min(max(affordable, FEWEST_WINDOWS), MOST_WINDOWS)
    samples = _calibration(split.train, survey.points, spec, count)
    try:
        return _compiled(folder, spec, samples, split, reporter)
    except Exception as error:
        # Any timm model may be the encoder, and the converter's errors have no common root.
        cause = " ".join(str(error).split())[:300]
        reporter.warn(
            f"Compiling for CPUs failed with PyTorch {version('torch')} and OpenVINO "
            f"{version('openvino')} ({type(error).__name__}: {cause}). The model is complete, but "
            "PyTorch will run it, more slowly and in more memory."
        )
        return None


def _compiled(
    folder: Path, spec: ModelSpec, samples: list[Inputs], split: Split, reporter: Reporter
) -> bytes:
    network = load_network(folder, spec)
    converted = convert_to_openvino(Graph(network, spec, unshuffled=True))
    size = sum(parameter.numel() for parameter in network.parameters())
    validator = Validator(split.val, spec, min(CHECK_BUDGET / size, MOST_CHECKED))
    candidates = _create_candidates(converted, spec, samples)
    reference = candidates[0]
    reference_counts = validator.count(reference.runtime).counts
    reference_miou = split.scorer(reference_counts).miou

    timed_inputs = sample_inputs(spec, 3, 3)
    # In order of speed, so the first that passes is the fastest that passes.
    while True:
        chosen, speedup = _select_fastest(candidates, timed_inputs)
        if chosen is reference:
            counts, loss = reference_counts, 0.0
            break
        counts = validator.count(chosen.runtime).counts
        loss = reference_miou - split.scorer(counts).miou
        reporter.note(
            f"In {chosen.name}, mIoU changes by {-100 * loss:+.2f}, at "
            f"{speedup:.1f} times the speed of float32."
        )
        if loss <= MOST_LOSS:
            break
        candidates.remove(chosen)
        candidates += [chosen.create_fallback()] if chosen.create_fallback else []
    reporter.note(f"On CPUs like this one, it will predict in {chosen.precision}.")

    ready = chosen.runtime.graph.exported()
    ready_counts = validator.count(from_ready(ready, chosen.precision, spec)).counts
    moved = np.abs(ready_counts.confusion - counts.confusion).sum()
    is_sound = moved <= MOST_MOVED * counts.confusion.sum()
    record = Record(
        digest_version=DIGEST_VERSION,
        source=source_digest(folder, spec),
        precision=chosen.precision,
        loss=loss,
        instructions=instructions(),
        machine=machine() if is_sound else None,
    )
    graphs: dict[str, StoredGraph] = {
        "float": reference.stored,
        chosen.precision.graph: chosen.stored,
    }
    return packed(record, graphs, ready if is_sound else b"")


def _create_candidates(graph: Any, spec: ModelSpec, samples: list[Inputs]) -> list[_Candidate]:
    """Return each precision that this CPU offers. float32 is the first."""

    def create_candidate(
        name: str,
        precision: Precision,
        stored: StoredGraph,
        create_fallback: Callable[[], _Candidate] | None = None,
    ) -> _Candidate:
        # What is checked is what will be loaded: each graph is stored and read back first.
        runtime = from_graph(stored, precision, spec)
        return _Candidate(name, precision, stored, runtime, create_fallback)

    half = get_half_precision()
    int8 = half.model_copy(update={"graph": "int8"})

    def create_partial_int8() -> _Candidate:
        # Rounding can wipe out a faint image's detail.
        first_layers = [
            node.get_friendly_name()
            for node in graph.get_ordered_ops()
            if node.get_type_name() == "Convolution"
            and str(node.get_input_partial_shape(1)[1]) == str(spec.bands)
        ]
        stored = serialised(_quantised(graph, samples, first_layers))
        return create_candidate("int8 after the first layers", int8, stored)

    float_graph, int8_graph = serialised(graph), serialised(_quantised(graph, samples, []))
    float_precisions = dict.fromkeys([Precision(), half])
    return [
        *(
            create_candidate(str(precision), precision, float_graph)
            for precision in float_precisions
        ),
        create_candidate("int8", int8, int8_graph, create_partial_int8),
    ]


def _select_fastest(candidates: list[_Candidate], inputs: Inputs) -> tuple[_Candidate, float]:
    """Return the fastest candidate, and its speed relative to the first."""
    seconds = measure_seconds([candidate.runtime for candidate in candidates], inputs)
    factors = [INT8_TIME_FACTOR if one.precision.graph == "int8" else 1 for one in candidates]
    index = int(np.argmin(np.multiply(seconds, factors)))
    return candidates[index], seconds[0] / seconds[index]


def measure_seconds(runtimes: Sequence[OpenVINORuntime], inputs: Inputs) -> list[float]:
    """Return each runtime's shortest run. They alternate, so a change in load affects all."""

    def time_run(runtime: OpenVINORuntime) -> float:
        started = time.perf_counter()
        with runtime.graph.output(inputs):
            return time.perf_counter() - started

    rounds: list[list[float]] = []
    while len(rounds) < MIN_TIMING_ROUND_COUNT or np.sum(rounds) < TIMING_SECONDS:
        rounds.append([time_run(runtime) for runtime in runtimes])
    return [min(times) for times in zip(*rounds, strict=True)]


def _calibration(
    scenes: Sequence[Scene], points: Sequence[np.ndarray], spec: ModelSpec, count: int
) -> list[Inputs]:
    """Read windows around each class's training pixels in turn."""
    random, present, samples = np.random.default_rng(0), [own for own in points if len(own)], []
    for turn in range(count):
        index, row, column = random.choice(present[turn % len(present)]).tolist()
        image = scenes[index].image
        reduction, scale = view_of(image, spec)
        height, width = scale.covered_by(CALIBRATION_SIDE, CALIBRATION_SIDE)
        window = scenes[index].area.around(row, column, height * reduction, width * reduction)
        around = surroundings_of(image, window, reduction, spec)
        samples.append(graph_inputs(read_reduced(image, window, reduction), scale, around, spec)[0])
    return samples


def _quantised(graph: Any, samples: list[Inputs], spared: list[str]) -> Any:
    names = [port.any_name for port in graph.inputs]
    # NNCF draws its progress on standard output.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
        nncf = import_silenced("nncf")
        nncf.set_log_level(logging.ERROR)
        return nncf.quantize(
            graph,
            nncf.Dataset([{name: sample[name] for name in names} for sample in samples]),
            subset_size=len(samples),
            ignored_scope=nncf.Scope(names=spared, patterns=[KEPT_IN_FLOAT], validate=False),
        )
