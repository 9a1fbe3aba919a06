"""Users' own networks, against running them whole and against a plain sliding window."""

import itertools
import json

import numpy as np
import pytest
import rasterio
import torch
from helpers import (
    CLASSES_CSV,
    PLACE,
    TINTS,
    VALUES,
    blobs,
    cli,
    painted,
    read_map,
    save_tiff,
)
from torch import nn
from torch.nn import functional as F

import gigaseg

IMAGE = painted(blobs(160, 1312, cell=40))
IMAGENET = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def as_batch(image, imagenet=False):
    batch = torch.from_numpy(image).permute(2, 0, 1)[None] / 255
    return (batch - IMAGENET[0]) / IMAGENET[1] if imagenet else batch


def convolutional(outputs=3, *between):
    return nn.Sequential(
        nn.Conv2d(3, 8, 5, 2, 2), *between, nn.Tanh(), nn.Conv2d(8, 8, 3, 1, 8, 8), nn.Tanh(),
        nn.Conv2d(8, outputs, 1, bias=False),
    ).eval()  # fmt: skip


def by_colour():
    """Right on painted labels, with no training."""
    network = nn.Conv2d(3, 3, 1)
    network.load_state_dict({"weight": 9 * torch.eye(3)[..., None, None], "bias": torch.zeros(3)})
    return network


@torch.no_grad()
def whole(network, batch):
    return F.interpolate(network(batch), batch.shape[2:], mode="bilinear")


def test_a_convolutional_module_gets_little_overlap_and_blocks_that_change_nothing():
    network = convolutional().train()
    model = gigaseg.load(network, normalise="0-1", runtime="float32")
    assert (model.spec.test.overlap, model.spec.halo) == (64 / 512, 32) and network.training
    wanted = whole(network, as_batch(IMAGE))[0].argmax(0).numpy()
    assert (model.predict(IMAGE) == wanted).mean() > 0.995 and len(np.unique(wanted)) > 1
    assert (model.tested(mode="blocks").predict(IMAGE) == wanted).mean() > 0.9999


def test_module_with_global_context_is_blended_with_gaussian_weights():
    network, image = convolutional(3, nn.InstanceNorm2d(8)), IMAGE[:, :400]
    assert gigaseg.load(network, normalise="0-1").spec.test.overlap == 0.25
    found = gigaseg.load(network, normalise="0-1", window=96, runtime="float32").predict(image)
    gaussian = torch.signal.windows.gaussian(96, std=96 / 8, dtype=torch.float64)
    batch, total = as_batch(image), torch.zeros(3, 160, 400, dtype=torch.float64)
    # The windows overlap by a quarter, and the last ones end at the image's edges.
    for row, column in itertools.product((0, 64), (0, 72, 144, 216, 288, 304)):
        window = np.s_[..., row : row + 96, column : column + 96]
        total[window] += whole(network, batch[window])[0].softmax(0) * gaussian.outer(gaussian)
    wanted = total.argmax(0)
    assert (found == wanted.numpy()).mean() > 0.9999
    assert (found == whole(network, as_batch(image))[0].argmax(0).numpy()).mean() < 0.95


@pytest.mark.parametrize("ending", [[], [nn.Sigmoid()]])
def test_one_plane_is_the_foreground_with_or_without_its_sigmoid(tmp_path, ending):
    network, image = convolutional(1), save_tiff(tmp_path / "in.tif", IMAGE[:, :160], **PLACE)
    gigaseg.predict(
        nn.Sequential(network, *ending), image, tmp_path / "map.tif", normalise=([0], [255]),
        classes=["ground", "roof"], probabilities=tmp_path / "odds.tif", runtime="float32",
    )  # fmt: skip
    with rasterio.open(tmp_path / "odds.tif") as dataset:
        assert dataset.descriptions == ("ground", "roof")
        wanted = 100 * whole(network, as_batch(IMAGE[:, :160])).sigmoid()[0, 0]
        np.testing.assert_allclose(dataset.read(2), wanted, atol=0.51)


def test_a_folder_of_segmentation_models_pytorch_runs_with_no_network(tmp_path):
    import segmentation_models_pytorch as smp

    network = smp.Unet("resnet18", 3, None, decoder_channels=(8, 8, 8), classes=3).eval()
    network.config["encoder_weights"] = "imagenet"
    network.save_pretrained(tmp_path / "unet")
    (tmp_path / "classes.csv").write_text(CLASSES_CSV)
    image = save_tiff(tmp_path / "in.tif", IMAGE[:, :320], **PLACE)
    arguments = "predict", tmp_path / "unet", image, "--out", tmp_path / "map.tif"
    assert "Pass --normalise" in cli(*arguments).stderr
    result = cli(
        *arguments, "--normalise=imagenet", "--classes", tmp_path / "classes.csv",
        "--runtime=float32", "--polygons", tmp_path / "a.gpkg",
    )  # fmt: skip
    assert result.exit_code == 0 and "windows of 512x512" in result.stderr, result.stderr
    wanted = whole(network, as_batch(IMAGE[:, :320], imagenet=True))[0].argmax(0)
    assert (read_map(tmp_path / "map.tif") == VALUES[wanted]).mean() > 0.9999


def test_a_transformers_folder_brings_its_names_size_and_normalisation(tmp_path):
    import transformers

    config = transformers.SegformerConfig(
        hidden_sizes=[8] * 4, depths=[1] * 4, num_attention_heads=[1] * 4, decoder_hidden_size=8,
        id2label={0: "sky", 1: "tree", 2: "road"}, initializer_range=0.5,
    )  # fmt: skip
    network = transformers.SegformerForSemanticSegmentation(config).eval()
    processor = transformers.SegformerImageProcessor(
        size={"height": 128, "width": 128}, image_mean=[0.3, 0.5, 0.4]
    )
    network.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    model, image = gigaseg.load(tmp_path, runtime="float32"), IMAGE[:128, :128]
    assert [row.name for row in model.classes] == ["sky", "tree", "road"]
    listed = gigaseg.load(tmp_path, classes=["road", "sky", "tree"]).classes
    assert [(row.name, row.value) for row in listed] == [("sky", 1), ("tree", 2), ("road", 0)]
    assert (model.spec.test.mode, model.spec.test.window) == ("sliding", (128, 128))
    with torch.no_grad():
        outputs = network(**processor(image, return_tensors="pt"))
    (wanted,) = processor.post_process_semantic_segmentation(outputs, [image.shape[:2]])
    assert (model.predict(image) == wanted.numpy()).mean() > 0.999 and len(wanted.unique()) > 1


def test_a_mask2former_folder_is_read_as_its_processor_does(tmp_path, capfd):
    import transformers

    stages = {"out_features": [f"stage{n}" for n in (1, 2, 3, 4)]}
    backbone = transformers.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, **stages)
    config = transformers.Mask2FormerConfig(
        backbone_config=backbone, feature_size=32, mask_feature_size=32, hidden_dim=32,
        encoder_layers=1, decoder_layers=2, num_queries=6, num_labels=3, init_std=0.3,
    )  # fmt: skip
    network = transformers.Mask2FormerForUniversalSegmentation(config).eval()
    # Fresh queries are all alike, and name one class.
    for name, parameter in network.named_parameters():
        if "queries_features" in name or "class_predictor.weight" in name:
            parameter.data.normal_(0, 30)
        elif "decoder.layers" in name and "transformer_module" in name and parameter.ndim > 1:
            parameter.data *= 0.01
    processor = transformers.Mask2FormerImageProcessor(size={"height": 128, "width": 128})
    network.save_pretrained(tmp_path), processor.save_pretrained(tmp_path), capfd.readouterr()
    found = gigaseg.load(tmp_path, runtime="float32").predict(image := IMAGE[:128, :128])
    assert capfd.readouterr() == ("", "")
    with torch.no_grad():
        outputs = network(**processor(image, return_tensors="pt"))
    (wanted,) = processor.post_process_semantic_segmentation(outputs, [image.shape[:2]])
    assert (found == wanted.numpy()).mean() > 0.9 and len(wanted.unique()) > 1


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}},
        {"_model_class": "create_model"},
        {"_model_class": "Unet", "encoder_name": "tu-hf-hub:some/one"},
    ],
)
def test_no_code_that_a_folder_names_is_run(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(gigaseg.GigasegError, match=r"code of its own|library's own models"):
        gigaseg.load(tmp_path, normalise="none")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("shape", "last"),
    [([1, 3, 64, 96], False), (["n", 3, "h", "w"], False), ([1, 64, 64, 3], True)],
)
def test_an_onnx_file_of_any_size_and_layout_runs(data, tmp_path, shape, last):
    from onnx import TensorProto, helper, save

    node = helper.make_node("Softmax", ["x"], ["y"], axis=3 if last else 1)
    ports = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in "xy")
    save(
        helper.make_model(
            helper.make_graph([node], "own", *ports), opset_imports=[helper.make_opsetid("", 17)]
        ),
        tmp_path / "a.onnx",
    )
    model = gigaseg.load(tmp_path / "a.onnx", normalise="0-1")
    for image in (IMAGE[:, :333], IMAGE[:20, :30]):
        clear = np.diff(np.sort(image, 2).astype(int))[..., 1] > 0
        np.testing.assert_array_equal(model.predict(image)[clear], image.argmax(2)[clear])
    scores = gigaseg.evaluate(
        tmp_path / "a.onnx", data / "val", classes=data / "classes.csv", normalise="0-1"
    )
    assert scores.miou == 1


class Argmax(nn.Module):
    def forward(self, scores):
        return scores.argmax(1, keepdim=True)


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (nn.Sequential(by_colour(), Argmax()), {}, "before any argmax"),
        (nn.Conv2d(3, 2, 33), {}, "over all of the image"),
        (nn.Sequential(nn.Flatten(), nn.Linear(5, 2)), {}, "pass that as --window"),
        (by_colour(), {"classes": ["a", "b"]}, "scores 3 classes, and 2 are listed"),
        (by_colour(), {"normalise": "1,2/3,4"}, "takes 3 band"),
        (by_colour(), {"normalise": "0/0"}, "greater than 0"),
        (by_colour(), {"normalise": "imagnet"}, "is no normalisation"),
        (print, {}, "is no model"),
    ],
)
def test_a_network_that_cannot_be_mapped_with_is_named(network, options, message):
    with pytest.raises(gigaseg.GigasegError, match=message):
        gigaseg.load(network, **{"normalise": "0-1"} | options)


def test_classes_that_are_numbered_from_0_go_by_their_numbers(tmp_path):
    (tmp_path / "classes.csv").write_text("name,value\nblue,2\nred,0\ngreen,1\n")
    model = gigaseg.load(by_colour(), normalise="0-1", classes=tmp_path / "classes.csv")
    assert model.predict(TINTS[None].astype(np.uint8)).tolist() == [[0, 1, 2]]


def test_a_scaling_refuses_a_type_that_it_cannot_be_for():
    with pytest.raises(gigaseg.GigasegError, match="in the image's own units"):
        gigaseg.load(by_colour(), normalise="0.485,0.456,0.406/0.229,0.224,0.225").predict(IMAGE)
    with pytest.raises(gigaseg.GigasegError, match="uint16"):
        gigaseg.load(by_colour(), normalise="imagenet").predict(IMAGE.astype(np.uint16))
    assert gigaseg.load(by_colour(), normalise="none").predict(
        TINTS[None].astype(np.uint16)
    ).tolist() == [[0, 1, 2]]


def test_a_module_that_half_precision_would_ruin_keeps_full_precision(monkeypatch):
    monkeypatch.setattr("gigaseg.runtimes.torch_device._has_bfloat16", lambda device: True)
    up, down = nn.Conv2d(3, 3, 1), by_colour()
    up.load_state_dict({"weight": torch.eye(3)[..., None, None], "bias": torch.full([3], 3000.0)})
    down.bias.data -= 27000
    assert "float32" in gigaseg.load(nn.Sequential(up, down), normalise="0-1", device="cpu").runtime
    assert "bfloat16" in gigaseg.load(by_colour(), normalise="0-1", device="cpu").runtime
