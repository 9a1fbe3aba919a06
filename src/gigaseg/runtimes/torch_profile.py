"""What a network costs."""

import copy
import os
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

from gigaseg.core.spec import ModelSpec
from gigaseg.runtimes.torch_lanes import measure_peak_bytes

TIMED_SECONDS, MOST_TIMED_RUNS = 2.0, 50


def count_operations(
    network: nn.Module, spec: ModelSpec, height: int, width: int
) -> tuple[int, float]:
    """Return the parameters, and the multiply-adds of one image's convolutions and products."""
    # Nothing is computed on meta tensors. The counter does not know a CPU's fused attention.
    outline = copy.deepcopy(network).to("meta")
    images = torch.empty(1, spec.bands, *spec.padded(height, width), device="meta")
    with sdpa_kernel(SDPBackend.MATH), torch.no_grad(), FlopCounterMode(display=False) as counter:
        outline(images)
    return sum(p.numel() for p in network.parameters()), counter.get_total_flops() / 2


def peak_bytes(run: Callable[[], object], device: torch.device) -> int:
    """Return the most that the tensors made by `run` hold at once."""
    if device.type == "cuda":
        return measure_peak_bytes(run, device)
    # The profiler would log its start and its search for a GPU.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        run()
    assert profiler.profiler and profiler.profiler.kineto_results
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def median_seconds(run: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < TIMED_SECONDS and len(times) < MOST_TIMED_RUNS:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times)
