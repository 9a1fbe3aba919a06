"""How PyTorch shares a device out among blocks."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial

import torch

from gigaseg.core.errors import GigasegError
from gigaseg.core.spec import PredictionSpec
from gigaseg.runtimes.canvas import Size
from gigaseg.runtimes.runtime import Lanes
from gigaseg.runtimes.torch_device import Compute

MAX_STREAM_COUNT = 8
ALLOCATOR_OVERHEAD = 2
"""Reserved memory per byte of tensors: each stream has its own pool, which fragments."""
PREDICTION_REMEDY = (
    "Stop other programs that use the device, predict in blocks (--mode blocks) at fewer "
    "--scales, lower `window` in model.json, or pass --device cpu."
)
_current_thread = threading.local()


class LaneScheduler:
    """Runs as many blocks as a GPU has memory for. A CPU runs two, or one per worker thread."""

    def __init__(
        self,
        compute: Compute,
        spec: PredictionSpec,
        worker_threads: int | None,
        run_window: Callable[[Size], object],
    ) -> None:
        """`run_window` predicts a blank window of (height, width), to measure its memory."""
        self._compute = compute
        self._spec = spec
        self._worker_threads = worker_threads
        self._run_window = run_window

    @contextmanager
    def open_lanes(self) -> Iterator[Lanes]:
        if not self._worker_threads and getattr(_current_thread, "is_lane", False):
            # Small images run side by side, each within its lane's share of the device.
            yield Lanes(1)
            return
        device, thread_count = self._compute.device, self._compute.thread_count
        lane_count, threads_per_lane = 1, thread_count
        if self._worker_threads:
            lane_count, threads_per_lane = self._worker_threads, 1
        elif thread_count % 2 == 0:
            lane_count, threads_per_lane = 2, thread_count // 2
        with self._compute.use_threads():
            if device.type == "cuda":
                lane_count = self._count_streams()
                threads_per_lane = max(thread_count // lane_count, 1)
            elif device.type != "cpu":
                lane_count, threads_per_lane = 1, thread_count
            yield Lanes(lane_count, partial(_start_lane, device, threads_per_lane))

    def _count_streams(self) -> int:
        device = self._compute.device
        torch.cuda.synchronize(device)
        if self._spec.sees_whole_images:
            return 1
        block_bytes = ALLOCATOR_OVERHEAD * self._block_bytes
        fitting_count = max(int(get_free_bytes(device) / block_bytes), 1)
        thread_count = self._worker_threads or self._compute.thread_count
        return min(fitting_count, thread_count, MAX_STREAM_COUNT)

    @cached_property
    def _block_bytes(self) -> float:
        spec = self._spec
        size = spec.test.window if spec.test.mode == "sliding" else (spec.window, spec.window)
        try:
            return measure_peak_bytes(partial(self._run_window, size), self._compute.device)
        except GigasegError:
            # A whole window does not fit, but an image may be smaller than that.
            return math.inf


def _start_lane(device: torch.device, thread_count: int) -> None:
    _current_thread.is_lane = True
    torch.set_num_threads(thread_count)
    if device.type == "cuda":
        # With a stream for each lane, one's copies run beside another's kernels.
        torch.cuda.set_stream(torch.cuda.Stream(device))


def measure_peak_bytes(run: Callable[[], object], device: torch.device) -> int:
    """Return the most memory that the tensors of `run` hold at once on a CUDA device."""
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    run()
    return max(torch.cuda.max_memory_allocated(device) - before, 1)


def get_free_bytes(device: torch.device) -> int:
    """Return a CUDA device's free memory, including what PyTorch has cached."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached
