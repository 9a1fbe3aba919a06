"""Every model and run that a release has stored opens, and predicts the same labels."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
import safetensors.torch
import torch
from helpers import Notes, save_tiff
from PIL import Image

import gigaseg
from gigaseg.core import format_1_digests, presets
from gigaseg.core.choices import create_request
from gigaseg.core.digests import compute_digest
from gigaseg.core.settings import BPTSettings
from gigaseg.core.spec import ModelSpec
from gigaseg.data.options import DataOptions
from gigaseg.data.pinning import list_data
from gigaseg.runtimes import compiled_file
from gigaseg.training.run_inputs import RunInputs

FORMAT_1 = Path(__file__).parent / "stored/format_1"
IMAGE = np.asarray(Image.open(FORMAT_1 / "data/input.png"))
UNFINISHED_COMMANDS = json.loads((FORMAT_1 / "unfinished_commands.json").read_text())


def measure_agreement(model, name):
    expected = np.asarray(Image.open(FORMAT_1 / f"expected_labels/{name}.png"))
    assert len(np.unique(expected)) > 1
    return (model.predict(IMAGE) == expected).mean()


@pytest.fixture
def working_copy(tmp_path, monkeypatch):
    ignored = shutil.ignore_patterns("*.zip", "*.onnx")
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "copy", ignore=ignored))


@pytest.mark.parametrize(
    "path",
    [
        "bpt_patches",
        "bpt_resnet",
        "graph_segmenter",
        "bpt.onnx",
        "unfinished_run/unfinished",
        "unfinished_finetuning/unfinished",
    ],
)
def test_stored_model_predicts_its_labels(path):
    model = gigaseg.load(FORMAT_1 / path, device="cpu", runtime="float32")
    assert measure_agreement(model, path.partition("/")[0]) > 0.9999


@pytest.mark.parametrize("name", ["bpt_resnet", "graph_segmenter"])
def test_stored_weights_predict_their_labels_in_pytorch(working_copy, name):
    model = gigaseg.load(name, device="cpu", runtime="float32")
    assert model.runtime.startswith("PyTorch")
    assert measure_agreement(model, name) > 0.9999


@pytest.mark.parametrize("name", ["bpt_resnet", "graph_segmenter"])
def test_stored_int8_graph_is_used_on_the_cpu_that_checked_it(name, monkeypatch):
    monkeypatch.setattr(compiled_file, "instructions", lambda: frozenset({"AMD EPYC", "x86_64"}))
    # The precompiled graph is valid only on the very machine that wrote it.
    monkeypatch.setattr(compiled_file, "machine", lambda version: "another machine")
    model = gigaseg.load(FORMAT_1 / name, device="cpu")
    assert model.runtime.startswith("OpenVINO on cpu in int8")
    assert measure_agreement(model, name) > 0.98


def test_machine_digest_of_version_1_is_reproduced(monkeypatch):
    monkeypatch.setattr(format_1_digests.os, "cpu_count", lambda: 2)
    with zipfile.ZipFile(FORMAT_1 / "bpt_resnet/compiled.zip") as archive:
        expected = json.loads(archive.read("record.json"))["machine"]
    description = "2026.5.1-23908-ab249a03430-releases/2026/5.1", "AMD EPYC", ["AMD EPYC", "x86_64"]
    assert format_1_digests.compute_machine_digest(description, (1, 2)) == expected


@pytest.mark.parametrize("version", [1, 2])
def test_model_digest_survives_a_renamed_class_and_a_new_setting(version):
    class RenamedSettings(BPTSettings):
        new_setting: int = 7

    directory = FORMAT_1 / "bpt_resnet"
    spec = ModelSpec.read(directory)

    class LaterSpec(ModelSpec):
        network: RenamedSettings

    later_spec = LaterSpec.read(directory)
    assert later_spec.network.new_setting == 7
    expected = compiled_file.source_digest(directory, spec, version)
    assert compiled_file.source_digest(directory, later_spec, version) == expected
    other_spec = spec.model_copy(update={"network": spec.network.model_copy(update={"keep": 1})})
    assert compiled_file.source_digest(directory, other_spec, version) != expected


def test_digest_is_the_hash_of_canonical_json():
    # printf '{"a":"b.tif","z":[1,0.5,null]}' | sha256sum
    assert (
        compute_digest({"z": (np.int64(1), 0.5, None), "a": Path("b.tif")})
        == "37d165dc88bae4a98310de453ee2559b"
    )


def test_stored_pretraining_run_initializes_training(working_copy):
    options = {"init": "pretraining", "steps": 0, "settings": {"compiled": False}, "device": "cpu"}
    result = gigaseg.train("data/segmentation", "run", **options)
    stored = safetensors.torch.load_file("pretraining/model.safetensors")
    model = gigaseg.load(result.run, device="cpu", runtime="float32")
    weights = model.network.state_dict()
    inherited_keys = [key for key in stored if not key.startswith("image_")]
    assert inherited_keys and all(torch.equal(stored[key], weights[key]) for key in inherited_keys)


@pytest.mark.parametrize("name", UNFINISHED_COMMANDS)
def test_stored_unfinished_run_continues(working_copy, name):
    command = UNFINISHED_COMMANDS[name]
    function, options = getattr(gigaseg, command["function"]), command["options"]
    stored_log = Path(name, "unfinished/log.jsonl").read_text()
    with pytest.raises(gigaseg.GigasegError, match="the settings changed"):
        function(command["data"], name, **options, seed=1)

    result = function(command["data"], name, **options, device="cpu", reporter=(notes := Notes()))

    assert "Continuing" in notes.text and result.steps == options["steps"]
    assert Path(name, "log.jsonl").read_text().splitlines()[:3] == stored_log.splitlines()[:3]
    assert (result.accuracy if command["function"] == "pretrain" else result.scores.miou) > 0.8


def test_stored_unfinished_run_detects_changed_labels(working_copy):
    shutil.copy("data/segmentation/masks/0.png", "data/segmentation/masks/1.png")
    command = UNFINISHED_COMMANDS["unfinished_run"]
    with pytest.raises(gigaseg.GigasegError, match="the data changed"):
        gigaseg.train(command["data"], "unfinished_run", **command["options"])


def test_stored_recipe_trains_again(working_copy):
    settings = {"compiled": False}
    result = gigaseg.train(
        "data/segmentation", "run", recipe="bpt_resnet/recipe.toml", steps=1, settings=settings
    )
    assert result.recipe.model == ModelSpec.read(Path("bpt_resnet")).network


def test_stored_map_keeps_its_class_names(tmp_path):
    labels = FORMAT_1 / "expected_labels/bpt_resnet.png"
    scores = gigaseg.evaluate(FORMAT_1 / "map.tif", FORMAT_1 / "data/input.png", labels=labels)
    assert [row.name for row in scores.classes] == ["red", "green", "blue"] and scores.miou == 1


def test_version_1_settings_digest_is_reproduced_for_every_preset():
    expected = json.loads((FORMAT_1 / "settings_digests.json").read_text())
    requests = {name: create_request(name, None, None, {"steps": 9}) for name in expected}
    actual = {name: format_1_digests.compute_settings_digest(r) for name, r in requests.items()}
    assert actual == expected


def test_version_1_data_digest_is_reproduced_for_a_nested_vrt(tmp_path):
    source = save_tiff(tmp_path / "source.tif", IMAGE)
    rasterio.shutil.copy(source, tmp_path / "inner.vrt", driver="VRT")
    outer = tmp_path / "outer.vrt"
    outer.write_text((tmp_path / "inner.vrt").read_text().replace("source.tif", "inner.vrt"))
    options = DataOptions(labels=FORMAT_1 / "expected_labels/bpt_resnet.png")
    inputs = RunInputs(create_request(None, None, None, {}), list_data(outer, None, options))
    file_groups = [[outer, outer, tmp_path / "inner.vrt"], [options.labels]]
    expected = format_1_digests.compute_data_digest({}, inputs.data.names, file_groups)
    current_digests = inputs.compute_digests(2)

    save_tiff(source, IMAGE[::-1])

    assert inputs.compute_digests(1)["data"] == expected
    assert inputs.compute_digests(2)["data"] != current_digests["data"]


def test_changed_preset_does_not_change_the_digests_of_a_run(data, monkeypatch):
    def compute_digests():
        request = create_request("bpt", None, None, {"steps": 9})
        return RunInputs(request, list_data(data, None, DataOptions())).compute_digests(2)

    expected = compute_digests()
    monkeypatch.setitem(presets.PRESETS, "bpt", presets.PRESETS["bpt"] | {"model.width": 64})
    assert compute_digests() == expected
