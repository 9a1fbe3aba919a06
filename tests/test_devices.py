"""Device selection, memory and precision, against mocks of each platform's answers."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from helpers import TINY, Notes, blobs, cli, inspected, painted, save_photo

import gigaseg
from gigaseg.core.choices import gather, resolve
from gigaseg.core.recipe import Recipe
from gigaseg.core.spec import ModelSpec
from gigaseg.models.bpt.network import BPT
from gigaseg.runtimes import choice, torch_cuda, torch_lanes
from gigaseg.runtimes.torch_device import Compute
from gigaseg.training import planner, step_cost
from gigaseg.training.crops import Crops
from gigaseg.training.model_spec import model_spec
from gigaseg.training.segmentation import Segmentation
from gigaseg.training.step_cost import StepCost, measure_step_cost

CUDA = Compute(torch.device("cuda"), bfloat16=True, thread_count=16)
OUT_OF_MEMORY_ERRORS = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
    RuntimeError("MPS backend out of memory (MPS allocated: 8.05 GiB)"),
]


def raise_error(error):
    def fail(*arguments, **keywords):
        raise error

    return fail


@pytest.fixture
def nvidia_machine(monkeypatch, tmp_path):
    """A machine with one working GPU, which each test then breaks in one way."""
    (driver := tmp_path / "nvidiactl").touch()
    monkeypatch.setattr(choice, "NVIDIA_DRIVER_FILES", (str(driver),))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch_cuda, "run_test_kernel", lambda name: None)
    answers = {
        "is_available": True,
        "device_count": 1,
        "init": None,
        "get_device_name": "Tesla V100",
        "get_device_capability": (7, 0),
        "get_arch_list": ["sm_75", "sm_80"],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    torch_cuda.diagnose_cuda_device.cache_clear()
    yield
    torch_cuda.diagnose_cuda_device.cache_clear()


def remove_kernels(monkeypatch):
    error = RuntimeError("CUDA error: no kernel image is available for execution on the device")
    monkeypatch.setattr(torch_cuda, "run_test_kernel", raise_error(error))


def remove_cuda_build(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def downgrade_driver(monkeypatch):
    error = RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")
    monkeypatch.setattr(torch.cuda, "init", raise_error(error))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_auto_selects_a_gpu_that_runs_a_kernel(nvidia_machine):
    choice.warn_of_unused_gpu("auto", pytest.fail)
    assert Compute.pick().device.type == "cuda"


@pytest.mark.parametrize(
    ("break_gpu", "cause"),
    [
        (remove_kernels, r"Tesla V100, sm_70\) cannot run a kernel.*kernels for sm_75, sm_80"),
        (remove_cuda_build, "is built without CUDA"),
        (downgrade_driver, "driver on your system is too old.*Update the GPU driver"),
    ],
)
def test_auto_falls_back_to_the_cpu_and_explains_why(
    run, tmp_path, nvidia_machine, monkeypatch, break_gpu, cause
):
    break_gpu(monkeypatch)
    expected = f"{cause}.*https://pytorch.org/get-started"
    with pytest.warns(UserWarning, match=f"The GPU is not used.*{expected}"):
        assert "on cpu" in gigaseg.load(run).runtime
    with pytest.raises(gigaseg.GigasegError, match=f"'cuda' cannot be used.*{expected}"):
        gigaseg.load(run, device="cuda")
    image = save_photo(tmp_path / "a.png", painted(blobs(40, 40)))
    result = cli("predict", run, image, "--out", tmp_path / "a.tif")
    assert result.exit_code == 0 and "Warning: The GPU is not used" in result.stderr


def test_training_explains_an_unused_gpu(data, tmp_path, nvidia_machine, monkeypatch):
    remove_cuda_build(monkeypatch)
    result = gigaseg.train(data, tmp_path / "run", steps=1, settings=TINY)
    assert ["built without CUDA" in text for text in result.warnings] == [True]


@pytest.mark.parametrize(("device", "visible_devices"), [("cpu", "0"), ("auto", "")])
def test_gpu_that_the_user_excluded_gets_no_warning(
    nvidia_machine, monkeypatch, device, visible_devices
):
    remove_kernels(monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    choice.warn_of_unused_gpu(device, (notes := Notes()).warn)
    assert not notes.text


@pytest.mark.parametrize(("device", "is_contiguous"), [("mps", True), ("cpu", False)])
def test_mps_uses_the_contiguous_layout(data, monkeypatch, device, is_contiguous):
    move = torch.Tensor.to

    def stay_on_cpu(tensor, *arguments, **keywords):
        arguments = ("cpu" if isinstance(one, torch.device) else one for one in arguments)
        return move(tensor, *arguments, **keywords)

    split, survey, *_ = inspected(data)
    recipe, compute = Recipe(crop=64), Compute(torch.device(device), bfloat16=False)
    crops = Crops(split.train, survey, recipe, model_spec(recipe, survey, split.train[0].classes))
    convolution = torch.nn.Conv2d(3, 8, 3)
    monkeypatch.setattr(torch.Tensor, "to", stay_on_cpu)

    compute.place(convolution)
    images = crops.batch([crops.read(0, 0), crops.read(0, 1)], compute).images

    assert convolution.weight.is_contiguous() == images.is_contiguous() == is_contiguous


@pytest.mark.parametrize(("bfloat16", "expected"), [(False, "ieee"), (True, "tf32")])
def test_float32_on_cuda_disables_tf32_until_the_last_user_ends(bfloat16, expected):
    convolution = torch.backends.cudnn.conv
    compute = Compute(torch.device("cuda"), bfloat16)
    first, second = (compute.run_operators("in a test", "") for _ in range(2))
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert convolution.fp32_precision == expected
    second.__exit__(None, None, None)
    assert convolution.fp32_precision == "tf32"


@pytest.mark.parametrize(
    ("block_megabytes", "expected_count"), [(202, 8), (600, 3), (3000, 1), (None, 1)]
)
def test_stream_count_follows_the_measured_block_memory(
    run, monkeypatch, block_megabytes, expected_count
):
    spec, sizes, peak = ModelSpec.read(run), [], [0]

    def run_window(size):
        sizes.append(size)
        if block_megabytes is None:
            raise gigaseg.GigasegError("Out of memory")
        peak[0] = block_megabytes << 20

    for name in ("synchronize", "reset_peak_memory_stats", "memory_allocated", "memory_reserved"):
        monkeypatch.setattr(torch.cuda, name, lambda device: 0)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: peak[0])
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (4 << 30, 4 << 30))
    scheduler = torch_lanes.LaneScheduler(CUDA, spec, None, run_window)
    for _ in range(2):
        with scheduler.open_lanes() as lanes:
            assert lanes.threads == expected_count
    assert sizes == [(spec.window, spec.window)]


def plan_on_gpu(data, monkeypatch, measure):
    monkeypatch.setattr(planner, "measure_step_cost", measure)
    choices = gather(None, None, {"crop": 512}, {"minutes": 5})
    return planner.plan(choices, inspected(data).survey, CUDA, Notes())


def test_gpu_plan_follows_the_timed_step(data, monkeypatch):
    slow = plan_on_gpu(data, monkeypatch, lambda *_: StepCost(5e6, None))
    fast = plan_on_gpu(data, monkeypatch, lambda *_: StepCost(1e8, None))
    # 300 s hold 715 steps of 8 crops at the first rate, and 7,153 steps of 16 at the second.
    assert (slow.batch, slow.learning_rate, slow.micro_batch) == (8, 0.0036, None)
    assert (fast.batch, fast.learning_rate) == (16, 0.0024)


@pytest.mark.parametrize(("max_crop_count", "expected"), [(8, None), (5, 4), (1, 1)])
def test_gpu_plan_splits_the_batch_to_fit_memory(data, monkeypatch, max_crop_count, expected):
    recipe = plan_on_gpu(data, monkeypatch, lambda *_: StepCost(5e6, max_crop_count))
    assert (recipe.batch, recipe.micro_batch) == (8, expected)


def test_gpu_plan_recomputes_activations_if_one_crop_does_not_fit(data, monkeypatch):
    def measure(recipe, *_):
        return StepCost(5e6, 1) if recipe.activation_checkpointing else None

    assert plan_on_gpu(data, monkeypatch, measure).activation_checkpointing
    with pytest.raises(gigaseg.GigasegError, match="Out of memory on cuda with one crop of 512"):
        plan_on_gpu(data, monkeypatch, lambda *_: None)


@pytest.mark.parametrize(("capacity", "expected"), [(8, None), (3, 2)])
@pytest.mark.parametrize("error", OUT_OF_MEMORY_ERRORS, ids=["cuda", "mps"])
def test_timed_step_halves_the_batch_until_it_fits(data, monkeypatch, error, capacity, expected):
    training_outputs = BPT.training_outputs

    def run_in_limited_memory(network, images, *arguments):
        if len(images) > capacity:
            raise error
        return training_outputs(network, images, *arguments)

    monkeypatch.setattr(BPT, "training_outputs", run_in_limited_memory)
    recipe = resolve(gather(None, None, TINY | {"batch": 8}, {}), Recipe)
    cost = measure_step_cost(recipe, inspected(data).survey, Compute.pick("cpu"))
    assert cost.max_crop_count == expected and cost.pixels_per_second > 0


@pytest.mark.parametrize(("free_megabytes", "expected"), [(4000, 32), (700, 5), (50, None)])
def test_timed_step_divides_the_free_memory_by_that_of_a_crop(
    data, monkeypatch, free_megabytes, expected
):
    class CpuAsCuda(str):
        """Computes on the CPU, and answers as a CUDA device."""

        type = "cuda"

    def measure_peak_bytes(run_step, device):
        run_step()
        return batch_sizes[-1] * 100_000_000

    def record_batch(task, part, **keywords):
        batch_sizes.append(len(part.samples))
        return compute_loss(task, part, **keywords)

    batch_sizes, compute_loss = [], Segmentation.loss
    monkeypatch.setattr(Segmentation, "loss", record_batch)
    monkeypatch.setattr(step_cost, "measure_peak_bytes", measure_peak_bytes)
    monkeypatch.setattr(step_cost, "get_free_bytes", lambda device: free_megabytes * 1_000_000)
    monkeypatch.setattr(Compute, "autocast", lambda compute: nullcontext())
    recipe = resolve(gather(None, None, TINY, {}), Recipe)
    cost = measure_step_cost(recipe, inspected(data).survey, Compute(CpuAsCuda("cpu"), False))
    assert (cost and cost.max_crop_count) == expected


@pytest.mark.parametrize("error", OUT_OF_MEMORY_ERRORS, ids=["cuda", "mps"])
@pytest.mark.parametrize(
    ("owner", "method", "expected"),
    [
        (BPT, "training_outputs", r"at step 1 \(crop=64, batch=4.*--set micro_batch=2"),
        (torch.optim.AdamW, "step", "at step 1"),
        (BPT, "features", "loading the model"),
    ],
    ids=["forward", "optimizer", "validation"],
)
def test_out_of_memory_in_training_is_one_message(
    data, tmp_path, monkeypatch, error, owner, method, expected
):
    monkeypatch.setattr(owner, method, raise_error(error))
    with pytest.raises(gigaseg.GigasegError, match=f"^Out of memory on cpu {expected}"):
        gigaseg.train(data, tmp_path, steps=1, settings=TINY, device="cpu")


@pytest.mark.parametrize("error", OUT_OF_MEMORY_ERRORS, ids=["cuda", "mps"])
@pytest.mark.parametrize("flip", [False, True], ids=["labels", "probabilities"])
def test_out_of_memory_in_prediction_is_one_message(run, monkeypatch, error, flip):
    model = gigaseg.load(run, device="cpu").tested(flip=flip)
    monkeypatch.setattr(BPT, "_paths", raise_error(error))
    with pytest.raises(gigaseg.GigasegError, match="cpu predicting a window of 50x40 px"):
        model.predict(painted(blobs(40, 50)))


def test_out_of_memory_in_an_external_model_is_one_message(monkeypatch):
    model = gigaseg.load(torch.nn.Conv2d(3, 2, 1), normalise="0-1", device="cpu")
    monkeypatch.setattr(torch.nn.Conv2d, "forward", raise_error(OUT_OF_MEMORY_ERRORS[1]))
    with pytest.raises(gigaseg.GigasegError, match=r"Out of memory.*smaller --window"):
        model.predict(np.zeros((64, 64, 3), np.uint8))


def test_other_runtime_errors_are_not_reported_as_out_of_memory():
    with pytest.raises(RuntimeError, match="shape"), Compute.pick("cpu").run_operators("", ""):
        raise RuntimeError("shape mismatch")
