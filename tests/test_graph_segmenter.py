"""The whole network, against `transformers`' Swin-UperNet and timm's Swin."""

import json
import re

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import TINY_SWIN, blobs, cli, flags_of, painted, randomise_zero_layers, save_photo
from transformers import SwinConfig, UperNetConfig, UperNetForSemanticSegmentation

import gigaseg
from gigaseg.core.choices import resolve
from gigaseg.core.presets import preset
from gigaseg.core.recipe import Recipe
from gigaseg.core.reporter import SILENT
from gigaseg.losses.graph_segmenter_loss import graph_segmenter_loss
from gigaseg.models.graph_segmenter import swin
from gigaseg.models.networks import build_network
from gigaseg.runtimes import torch_device, upernet_checkpoint
from gigaseg.training.start import inherit, open_start

NAMES = ["sky", "blue, azure", "red", "green"]
VARIANTS = [
    {},
    {"model.car": True, "model.placement": "after", "model.gr_weight": "full"},
    {"model.reach": 64, "model.output_stride": 1, "model.similarity": "cosine"},
]


def build(name="graph-segmenter-t", changes=TINY_SWIN, classes=4, bands=3):
    return build_network(resolve(preset(name) | changes, Recipe).model, classes, bands).eval()


@pytest.fixture(scope="module")
def reference():
    torch.manual_seed(0)
    backbone = SwinConfig(
        embed_dim=16, depths=[2, 2, 4, 2], num_heads=[2, 4, 8, 16], out_indices=[1, 2, 3, 4]
    )
    config = UperNetConfig(
        backbone_config=backbone, hidden_size=24, auxiliary_channels=12,
        id2label=dict(enumerate(NAMES)),
    )  # fmt: skip
    model = UperNetForSemanticSegmentation(config).eval()
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, 1 if "table" in name else 1.3 * tensor[0].numel() ** -0.5)
        elif tensor.ndim == 1:
            tensor.add_(0.1 * torch.randn_like(tensor))
    return model


@pytest.fixture(scope="module")
def checkpoint(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    reference.save_pretrained(folder)
    return folder


def started_from(checkpoint, name):
    start = open_start(str(checkpoint))
    network = build(name, start.choices)
    inherit(network, start, NAMES, SILENT)
    return network


@pytest.mark.parametrize("size", [(224, 448), (128, 96), (203, 157), (33, 250), (5, 9)])
@torch.no_grad()
def test_logits_match_transformers_and_fresh_units_change_nothing(reference, checkpoint, size):
    images = torch.randn(2, 3, *size)
    expected, plain = reference(images).logits, started_from(checkpoint, "swin-upernet-t")(images)
    assert expected.std() > 0.1
    torch.testing.assert_close(plain, expected, atol=1e-4, rtol=0)
    with_units = started_from(checkpoint, "graph-segmenter-t")
    assert torch.equal(with_units(images), plain)
    randomise_zero_layers(with_units.backbone)
    assert not torch.allclose(with_units(images), plain, atol=1e-3)


def test_the_loss_with_its_auxiliary_head_matches_transformers(reference, checkpoint):
    images, labels = torch.randn(1, 3, 70, 90), torch.from_numpy(blobs(70, 90, 4))[None].long()
    labels[:, :20] = 255
    outputs = started_from(checkpoint, "swin-upernet-t").training_outputs(images)
    expected = reference(images, labels=labels).loss
    torch.testing.assert_close(graph_segmenter_loss(*outputs, labels), expected)


@pytest.mark.parametrize(
    ("name", "changes", "parameters"),
    [
        ("swin-upernet-l", [], 233_659_066),
        ("swin-upernet-t", [], 59_840_992),
        ("graph-segmenter-l", {"model.ba": False}, 233_659_066 + 4_087_056),
        ("graph-segmenter-t", {"model.ba": False, "model.gr_weight": "full"}, 80_623_960),
    ],
)
def test_parameter_counts(name, changes, parameters):
    with torch.device("meta"):
        network = build(name, dict(changes), classes=19)
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


@pytest.mark.parametrize("size", "tsbl")
def test_each_preset_has_the_shape_of_its_timm_weights(size):
    choices = preset(f"graph-segmenter-{size}")
    with torch.device("meta"):
        ours = build(f"graph-segmenter-{size}", {}).backbone.published()
        theirs = dict(timm.create_model(choices["model.encoder"]).named_parameters())
    assert theirs.keys() - ours.keys() == {
        "norm.weight",
        "norm.bias",
        "head.fc.weight",
        "head.fc.bias",
    }
    assert all(parameter.shape == theirs[key].shape for key, parameter in ours.items())


@torch.no_grad()
def test_timm_weights_give_timms_maps(monkeypatch):
    shape = {"embed_dim": 8, "depths": (2, 2, 2, 2), "num_heads": (1, 2, 4, 8), "img_size": 448}
    theirs = timm.create_model("swin_tiny_patch4_window7_224", **shape).eval()
    monkeypatch.setattr(swin, "timm_model", lambda *_, **__: theirs)
    settings, images = (
        resolve(preset("graph-segmenter-t") | TINY_SWIN, Recipe).model,
        torch.randn(1, 3, 448, 448),
    )
    found = swin.Swin(settings, 3, pretrained=True).eval()(images)[-1]
    torch.testing.assert_close(found.permute(0, 2, 3, 1), theirs.forward_features(images))
    with pytest.raises(gigaseg.GigasegError, match="do not fit this Swin"):
        swin.Swin(settings.model_copy(update={"width": 16}), 3, pretrained=True)


@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_every_parameter_gets_a_gradient_also_from_one_image(changes):
    network = build(changes=TINY_SWIN | changes | {"model.drop_path": 0}, bands=5)
    outputs = randomise_zero_layers(network).train().training_outputs(torch.randn(1, 5, 64, 64))
    graph_segmenter_loss(*outputs, torch.from_numpy(blobs(64, 64, 4))[None].long()).backward()
    assert [key for key, p in network.named_parameters() if not p.grad.abs().max() > 0] == []


@pytest.mark.parametrize("changes", VARIANTS[1:], ids=str)
def test_one_export_runs_at_other_sizes(changes):
    shallow = {"model.depths": [2, 1, 1, 1]}
    network = randomise_zero_layers(build(changes=TINY_SWIN | shallow | changes))
    free = ({2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO},)
    exported = torch.export.export(network, (torch.randn(1, 3, 480, 544),), dynamic_shapes=free)
    for size in ((448, 448), (301, 610)):
        images = torch.randn(1, 3, *size)
        with torch.no_grad():
            torch.testing.assert_close(
                exported.module()(images), network(images), atol=1e-4, rtol=1e-4
            )


def test_training_works_in_bfloat16():
    network = build(changes=TINY_SWIN | {"model.car": True}).train()
    with torch.autocast("cpu", torch.bfloat16):
        outputs = network.training_outputs(torch.randn(2, 3, 64, 64))
    sum(output.float().sum() for output in outputs).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_it_learns_and_ba_joins_for_the_last_fifth(data, tmp_path):
    class Watch(gigaseg.Reporter):
        def progress(self, task, done, status=""):
            if task == "Training" and done == 0.75:
                self.after_phase_one = gigaseg.load(tmp_path / "unfinished").network

    watch, settings = Watch(), TINY_SWIN | {"batch": 4, "learning_rate": 0.01, "checkpoint": "last"}
    result = gigaseg.train(
        data, tmp_path, model="graph-segmenter", steps=60, settings=settings, reporter=watch
    )
    assert gigaseg.evaluate(tmp_path, data / "val").miou == result.scores.miou > 0.7
    assert not watch.after_phase_one.ba.restore.weight.any()
    assert gigaseg.load(tmp_path).network.ba.restore.weight.any()


def test_a_checkpoint_maps_at_step_0_as_it_did_with_classes_matched_by_name(
    reference, checkpoint, data, tmp_path, monkeypatch
):
    result = cli(
        "train", data, "--classes", data / "classes.csv", "--init", checkpoint, "--steps=0",
        "--out", tmp_path, "--set=compiled=false",
    )  # fmt: skip
    assert result.exit_code == 0, result.stderr
    image = painted(blobs(160, 224))
    normalised = (image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.no_grad():
        logits = reference(torch.from_numpy(normalised).float().permute(2, 0, 1)[None]).logits
    expected = np.array([10, 20, 80])[logits[0, [2, 3, 1]].argmax(0)]
    assert len(np.unique(expected)) > 1
    monkeypatch.setattr(torch_device, "_has_bfloat16", lambda device: False)
    assert (gigaseg.load(tmp_path).predict(image) == expected).mean() > 0.9999


@torch.no_grad()
def test_both_spellings_of_a_checkpoint_and_a_hub_name_give_the_same(
    reference, checkpoint, tmp_path, monkeypatch
):
    stored = safetensors.torch.load_file(checkpoint / "model.safetensors")
    assert any(re.search(r"attention\.self\.query", key) for key in stored)
    (tmp_path / "config.json").write_bytes((checkpoint / "config.json").read_bytes())
    torch.save(reference.state_dict(), tmp_path / "pytorch_model.bin")

    def download(name, file):
        assert name == "someone/upernet"
        if not (tmp_path / file).exists():
            raise upernet_checkpoint.EntryNotFoundError(file)
        return tmp_path / file

    monkeypatch.setattr(upernet_checkpoint, "hf_hub_download", download)
    images = torch.randn(1, 3, 64, 64)
    found = started_from("someone/upernet", "swin-upernet-t")(images)
    assert torch.equal(found, started_from(checkpoint, "swin-upernet-t")(images))


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        ({"pool_scales": [1, 2, 4, 8]}, [], "unusual pool_scales"),
        ({"model_type": "segformer"}, [], "UperNet with a Swin backbone"),
        ({}, ["--model=bpt"], "are of a graph-segmenter"),
        ({}, flags_of({"model.width": 32}), "does not fit"),
    ],
)
def test_an_unfit_checkpoint_gets_one_message(checkpoint, data, tmp_path, change, flags, cause):
    config = json.loads((checkpoint / "config.json").read_text()) | change
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").symlink_to(checkpoint / "model.safetensors")
    result = cli("train", data, "--init", tmp_path, "--steps=1", "--out", tmp_path / "run", *flags)
    assert result.exit_code == 1 and cause in result.stderr


def test_a_mistyped_folder_is_not_sent_to_the_hub(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(upernet_checkpoint, "hf_hub_download", None)
    save_photo(tmp_path / "runs/a.png", blobs(9, 9))
    assert "is not a folder" in cli("train", data, "--init=runs/patient", "--out=run").stderr
