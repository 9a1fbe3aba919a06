"""The compiled CPU runtime, and exported files."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import (
    TINY,
    TINY_SWIN,
    VALUES,
    Notes,
    blobs,
    cli,
    flags_of,
    painted,
    read_map,
    save_photo,
    save_tiff,
)
from torch.nn import functional as F

import gigaseg
from gigaseg.core.window import Window
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import ArraySource
from gigaseg.raster.surroundings import surroundings_of
from gigaseg.runtimes import compiled_file, openvino_runtime
from gigaseg.runtimes.openvino_runtime import Precision
from gigaseg.runtimes.score_cells import ScoreCells
from gigaseg.training import compiling

SMALL_DEFAULT = {"model.context": 256, "model.output_stride": 1, "crop": 64, "batch": 4}
"""The default preset, with pretrained weights and compilation left on."""
STORED_RUN = Path(__file__).parent / "stored/format_1/graph_segmenter"
TRUTH = blobs(333, 410, seed=7)
IMAGE = painted(TRUTH)
WATCHED = """
import sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        print("NETWORK", arguments, flush=True)
        raise OSError("no network")

sys.addaudithook(watch)
from gigaseg.cli.commands import app
app(sys.argv[1:], standalone_mode=False)
print("LOADED", *(name for name, module in sys.modules.items() if module))
"""


def watched(home, *arguments):
    """Run a command as a user would, outside CI, with every attempt to connect stopped."""
    environment = {
        k: v for k, v in os.environ.items() if not re.search("CI$|PYTEST|^HF_|^XDG_CACHE", k)
    }
    result = subprocess.run(
        [sys.executable, "-c", WATCHED, *map(str, arguments)],
        capture_output=True, text=True, timeout=300, env=environment | {"HOME": str(home)},
    )  # fmt: skip
    assert result.returncode == 0, result.stderr
    assert "NETWORK" not in result.stdout and not (home / "intel").exists()
    modules = result.stdout.partition("LOADED")[2].split()
    assert "openvino" in modules and not any("openvino_telemetry" in name for name in modules)
    return result.stderr, modules


@pytest.fixture(scope="module")
def compiled(data, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    repository = home / ".cache/huggingface/hub/models--timm--resnet18.a1_in1k"
    (snapshot := repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    torch.manual_seed(0)
    weights = timm.create_model("resnet18").state_dict()
    safetensors.torch.save_file(weights, snapshot / "model.safetensors")
    flags = "--classes", data / "classes.csv", "--steps=60", *flags_of(SMALL_DEFAULT)
    said, modules = watched(home, "train", data, "--out", home / "run", "--device=cpu", *flags)
    assert "nncf" in modules and "Warning" not in said, said
    return home / "run"


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="int8 may be emulated")
def test_default_run_predicts_in_int8_with_token_merging_in_float(compiled):
    assert gigaseg.load(compiled, device="cpu").runtime.startswith("OpenVINO on cpu in int8")
    with zipfile.ZipFile(compiled / "compiled.zip") as archive:
        graph = openvino_runtime.core().read_model(*map(archive.read, ("int8.xml", "int8.bin")))
    products = [op for op in graph.get_ops() if op.get_type_name() in ("MatMul", "Convolution")]
    inputs = {op.get_friendly_name(): op.input_value(0).get_node() for op in products}
    is_quantized = {name: op.get_type_name() == "FakeQuantize" for name, op in inputs.items()}
    for module, expected in ((".encoder.", True), (".pmt.", False), (".far_context", False)):
        assert max(value for name, value in is_quantized.items() if module in name) == expected


def test_predicting_needs_no_pytorch_and_no_network_and_names_its_precision(compiled, tmp_path):
    image = np.tile(IMAGE, (1, 8, 1))  # Two blocks start at once.
    photo = save_photo(tmp_path / "a.png", image)
    said, modules = watched(
        tmp_path, "predict", compiled, photo, "--out", tmp_path / "a.tif", "--device=cpu"
    )
    assert "torch" not in modules and "Predicting with OpenVINO on cpu in" in said
    exact = gigaseg.load(compiled, runtime="pytorch").predict(image)
    assert (read_map(tmp_path / "a.tif") == exact).mean() > 0.97
    assert (exact == np.tile(VALUES[TRUTH], 8)).mean() > 0.8


@pytest.mark.parametrize(
    "way", [{}, {"scales": [0.6]}, {"scales": [1, 1.5], "flip": True}, {"mode": "sliding"}], ids=str
)
def test_the_float_graph_gives_pytorchs_labels(compiled, tmp_path, way):
    plain = shutil.copytree(compiled, tmp_path / "plain", ignore=shutil.ignore_patterns("*.zip"))
    ours, theirs = (gigaseg.load(run, device="cpu", runtime="float32") for run in (compiled, plain))
    assert (ours.runtime, theirs.runtime) == (
        "OpenVINO on cpu in float32",
        "PyTorch on cpu in float32, as the run has no compiled.zip",
    )
    holed = np.ma.array(IMAGE, mask=np.broadcast_to(np.tri(333, 410, -200)[..., None], IMAGE.shape))
    for image in (holed, IMAGE[:1, :1], IMAGE[:40]):
        found, wanted = (model.tested(**way).predict(image) for model in (ours, theirs))
        assert (found == wanted).mean() > 0.997


@pytest.mark.parametrize("seed", range(12))
def test_interpolating_only_at_boundaries_gives_the_labels_of_all_pixels(seed):
    random, side = np.random.default_rng(seed), (1, 2, 4)[seed % 3]
    coarse = (
        torch.randn(1, 4 * side**2, 3, 4)
        .unflatten(1, (4, -1))
        .mean(2)
        .repeat_interleave(side**2, 1)
    )
    cells = F.interpolate(coarse, (11, 14), mode="bilinear") + 0.05 * torch.randn(
        1, 4 * side**2, 11, 14
    )
    scores = F.pad(F.pixel_shuffle(cells, side), [-(side // 2)] * 4)
    size = scores.shape[2:] if seed < 3 else random.integers(12, 150, 2).tolist()
    wanted = F.interpolate(scores, size, mode="bilinear")[0]
    core = Window(2, 3, size[0] - 2, size[1] - 5)
    found = ScoreCells(cells[0].numpy(), 4, Window(0, 0, *size))
    np.testing.assert_array_equal(found.labels(core), wanted.argmax(0)[core.slices])
    np.testing.assert_allclose(
        found.probabilities(core), wanted.softmax(0)[:, *core.slices], atol=1e-5
    )


def test_each_lane_runs_on_one_stream_and_gives_the_same_labels(compiled):
    runtime = gigaseg.load(compiled, device="cpu").predictor.runtime
    source, spec = ArraySource(IMAGE), runtime.spec
    around = surroundings_of(source, source.extent, 1, spec)
    block = source.read(source.extent), source.extent, Scale(1, 1), around
    first = runtime.labels(*block)
    held = runtime.probabilities(*block)
    next(held)
    np.testing.assert_array_equal(runtime.labels(*block), first)
    assert runtime.graph._compiled.get_property("NUM_STREAMS") == 1


def test_a_low_precision_is_used_only_on_cpus_like_the_one_it_was_checked_on(compiled, monkeypatch):
    record = json.loads(zipfile.ZipFile(compiled / "compiled.zip").read("record.json"))
    assert record["loss"] <= 0.003
    here = gigaseg.load(compiled, device="cpu")
    monkeypatch.setattr(compiled_file, "machine", lambda version: "another of the same kind")
    there = gigaseg.load(compiled, device="cpu")
    assert (
        there.runtime == here.runtime
        and (there.predict(IMAGE) == here.predict(IMAGE)).mean() > 0.999
    )
    monkeypatch.setattr(compiled_file, "instructions", lambda: frozenset({"x86_64"}))
    assert gigaseg.load(compiled, device="cpu").runtime.startswith("OpenVINO on cpu in float32")


@pytest.mark.parametrize(("stored", "reported"), [("AMD64", "x86_64"), ("x86_64", "AMD64")])
def test_model_copied_between_windows_and_linux_keeps_int8(tmp_path, monkeypatch, stored, reported):
    run = shutil.copytree(STORED_RUN, tmp_path / "run")
    with (
        zipfile.ZipFile(STORED_RUN / "compiled.zip") as source,
        zipfile.ZipFile(run / "compiled.zip", "w") as copy,
    ):
        record = json.loads(source.read("record.json"))
        copy.writestr(
            "record.json", json.dumps(record | {"instructions": [stored], "machine": None})
        )
        for name in ("int8.xml", "int8.bin", "float.xml", "float.bin"):
            copy.writestr(name, source.read(name))
    monkeypatch.setattr(platform, "machine", lambda: reported)
    assert gigaseg.load(run, device="cpu").runtime.startswith("OpenVINO on cpu in int8")


def compile_stored_run(tmp_path, monkeypatch, seconds_by_precision):
    """Compile from the stored float graph, with mocked timings. Return the run and the notes."""
    with zipfile.ZipFile(STORED_RUN / "compiled.zip") as archive:
        graph = openvino_runtime.core().read_model(*map(archive.read, ("float.xml", "float.bin")))

    def get_seconds(runtimes, inputs):
        return [seconds_by_precision[runtime.description.split()[-1]] for runtime in runtimes]

    monkeypatch.setattr(compiling, "convert_to_openvino", lambda _: graph)
    monkeypatch.setattr(compiling, "measure_seconds", get_seconds)
    data, notes = STORED_RUN.parent / "data/segmentation", Notes()
    gigaseg.train(data, tmp_path, init=STORED_RUN, steps=0, device="cpu", reporter=notes)
    return gigaseg.load(tmp_path, device="cpu"), notes.text


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        ({"int8": 1.3, "float16": 0.6, "float32": 1}, "float16"),
        ({"int8": 1.3, "float16": 1.2, "float32": 1}, "float32"),
        ({"int8": 0.5, "float16": 0.6, "float32": 1}, "int8"),
    ],
)
def test_fastest_accurate_precision_is_kept(tmp_path, monkeypatch, seconds, expected):
    """The CPU reports float16, as Arm does, and computes every precision exactly."""
    get_properties = openvino_runtime.settings_for
    monkeypatch.setattr(compiling, "get_half_precision", lambda: Precision(float16=True))
    monkeypatch.setattr(compiling, "_quantised", lambda graph, *_: graph)
    monkeypatch.setattr(
        openvino_runtime, "settings_for", lambda _, count: get_properties(Precision(), count)
    )
    model, _ = compile_stored_run(tmp_path, monkeypatch, seconds)
    assert model.runtime.startswith(f"OpenVINO on cpu in {expected}")


@pytest.mark.parametrize(
    ("capabilities", "hint"),
    [(["FP32", "FP16", "INT8"], "f16"), (["BF16", "FP32", "FP16"], "bf16"), (["FP32"], "f32")],
)
def test_half_precision_is_the_native_type(monkeypatch, capabilities, hint):
    mock_core = SimpleNamespace(get_property=lambda *_: capabilities)
    monkeypatch.setattr(openvino_runtime, "core", lambda: mock_core)
    properties = openvino_runtime.settings_for(openvino_runtime.get_half_precision(), 1)
    assert properties["INFERENCE_PRECISION_HINT"] == hint


def test_model_of_multispectral_16_bit_images_is_compiled(tmp_path):
    image = 100 * np.dstack([IMAGE, IMAGE[..., :2]]).astype(np.uint16)
    save_tiff(tmp_path / "data/a.tif", image)
    save_photo(tmp_path / "data/a_mask.png", VALUES[TRUTH])
    settings = TINY | {"compiled": True, "model.levels": 1}
    result = gigaseg.train(tmp_path / "data", tmp_path / "run", steps=40, settings=settings)
    model = gigaseg.load(result.run, device="cpu")
    assert not result.warnings and model.runtime.startswith("OpenVINO")
    assert (model.predict(image) == VALUES[TRUTH]).mean() > 0.8


def test_failed_compilation_is_a_warning_that_names_the_libraries(data, tmp_path, monkeypatch):
    monkeypatch.delattr(torch.export, "export")
    result = gigaseg.train(data, tmp_path, steps=1, settings=TINY | {"compiled": True})
    (warning,) = result.warnings
    assert re.search("Compiling for CPUs failed with PyTorch .* and OpenVINO .*export", warning)


def test_a_precision_or_a_ready_graph_that_loses_accuracy_is_turned_down(tmp_path, monkeypatch):
    def ruined(graph, samples, spared):
        """The same graph, which is shown a black image."""
        opset = compiling.import_silenced("openvino.opset13")
        graph = graph.clone()
        image = graph.input("image")
        users, black = image.get_target_inputs(), opset.minimum(image, np.uint8(0))
        for user in users:
            user.replace_source_output(black.output(0))
        return graph

    def misloaded(ready, precision, spec):
        runtime = compiled_file.from_ready(ready, precision, spec)
        runtime.labels = lambda patch, core, *_: np.zeros((core.height, core.width), np.uint8)
        return runtime

    monkeypatch.setattr(compiling, "_quantised", ruined)
    monkeypatch.setattr(compiling, "from_ready", misloaded)
    seconds = {"int8": 0.5, "bfloat16": 0.8, "float16": 0.8, "float32": 1}
    model, notes = compile_stored_run(tmp_path, monkeypatch, seconds)
    assert "In int8, mIoU changes by -" in notes
    assert "In int8 after the first layers, mIoU changes by -" in notes
    assert model.runtime.startswith("OpenVINO") and "int8" not in model.runtime
    assert not zipfile.ZipFile(tmp_path / "compiled.zip").read("ready.blob")


@pytest.mark.parametrize("fault", ["other weights", "other normalisation", "cut short"])
def test_a_graph_that_is_not_this_models_is_never_used(compiled, tmp_path, fault):
    run = shutil.copytree(compiled, tmp_path / "run")
    if fault == "other weights":
        weights = (run / "model.safetensors").read_bytes()
        (run / "model.safetensors").write_bytes(
            weights[:-4] + bytes([weights[-4] ^ 1]) + weights[-3:]
        )
    elif fault == "other normalisation":
        spec = json.loads((run / "model.json").read_text())
        spec["normalisation"]["mean"][0] += 9
        (run / "model.json").write_text(json.dumps(spec))
    else:
        os.truncate(run / "compiled.zip", 5000)
    reason = "is damaged" if fault == "cut short" else "belongs to another model"
    assert re.match(f"PyTorch.*, as compiled.zip {reason}", gigaseg.load(run, device="cpu").runtime)


def test_small_photos_side_by_side_give_the_maps_of_each_alone(compiled, tmp_path):
    images = [painted(blobs(90 + 17 * n, 200 - 9 * n, seed=n)) for n in range(9)]
    for index, image in enumerate(images):
        save_photo(tmp_path / f"photos/{index}.png", image)
    broken = tmp_path / "photos/4.png"
    os.truncate(broken, broken.stat().st_size // 2)
    result, model = (
        gigaseg.predict(compiled, broken.parent, tmp_path / "maps"),
        gigaseg.load(compiled),
    )
    assert [*result.failures] == [broken] and len(result.maps) == 8
    for path in result.maps:
        np.testing.assert_array_equal(read_map(path), model.predict(images[int(path.stem)]))


@pytest.mark.parametrize("family", ["bpt", "graph-segmenter"])
def test_an_export_runs_in_onnx_runtime_and_in_predict(data, tmp_path, family, monkeypatch):
    shape = {"model.depths": [1, 1, 1, 1], "model.stages": [3], "crop": 64, "batch": 2}
    settings = (
        TINY_SWIN | shape if family != "bpt" else TINY | {"model.levels": 1, "model.context": 256}
    )
    # The default run covers the conversion of BPT for OpenVINO.
    settings = settings | {"compiled": family != "bpt"}
    result = gigaseg.train(data, tmp_path / "run", model=family, steps=10, settings=settings)
    run = result.run
    assert not result.warnings and (run / "compiled.zip").exists() == settings["compiled"]
    path = tmp_path / "new/model.onnx"
    assert cli("export", run, "--out", path).exit_code == 0
    assert "already exists" in cli("export", run, "--out", path).stderr
    assert os.fsencode(gigaseg.__path__[0]) not in path.read_bytes()
    model = gigaseg.load(run, runtime="float32")
    gigaseg.predict(path, save_photo(tmp_path / "a.png", IMAGE), tmp_path / "a.tif")
    assert (read_map(tmp_path / "a.tif") == model.predict(IMAGE)).mean() > 0.997
    scores = (gigaseg.evaluate(one, data / "val").miou for one in (path, model))
    assert next(scores) == pytest.approx(next(scores), abs=0.002)

    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = pytest.importorskip("onnxruntime")

    session = onnxruntime.InferenceSession(path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["gigaseg"])["classes"]
    image = IMAGE[:96, :288].transpose(2, 0, 1)[None]
    feed = {
        "image": image, "valid": np.ones((1, 1, 3, 9), bool),
        "view": np.zeros((1, 3, 192, 192), np.uint8),
        "view_valid": np.zeros((1, 1, 192, 192), bool),
        "corner": np.zeros((1, 2), np.float32), "step": np.zeros((1, 2), np.float32),
    }  # fmt: skip
    (found,) = session.run(["scores"], {i.name: feed[i.name] for i in session.get_inputs()})
    mean, std = (torch.tensor(values)[:, None, None] for _, values in model.spec.normalisation)
    with torch.no_grad():
        wanted = model.network.classifier(
            model.network.features((torch.tensor(image) - mean) / std)
        )
    np.testing.assert_allclose(found, wanted, atol=2e-3)


def test_a_file_that_is_no_export_is_refused(tmp_path):
    (tmp_path / "a.onnx").write_bytes(b"not a graph")
    with pytest.raises(gigaseg.GigasegError, match="is damaged"):
        gigaseg.load(tmp_path / "a.onnx")
