"""Blocks cover an image once, and give what one pass over the whole image would."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import blobs, class_table, painted, randomise_zero_layers
from torch import nn
from torch.nn import functional as F

import gigaseg
from gigaseg import GigasegError, Model
from gigaseg.core import testing
from gigaseg.core.settings import BPTSettings
from gigaseg.core.spec import ModelSpec, Normalisation
from gigaseg.core.window import Window
from gigaseg.inference import blocks
from gigaseg.inference.blocks import Axis, Grid
from gigaseg.inference.predictor import Predictor
from gigaseg.models.layers import SubpixelClassifier
from gigaseg.models.segmenter import Segmenter
from gigaseg.runtimes import torch_runtime
from gigaseg.runtimes.torch_device import Compute


class Small(Segmenter):
    def __init__(self, body, subpixels, output_stride):
        super().__init__()
        self.body, self.output_stride = body, output_stride
        self.classifier = SubpixelClassifier(body.out_channels, 4, subpixels)
        randomise_zero_layers(self.classifier)

    def features(self, images, valid=None, context=None):
        return self.body(images)


def model_of(network, scale=1.0, window=96, halo=16, **others):
    spec = ModelSpec(
        network=BPTSettings(),
        classes=class_table(0, 1, 2, 3),
        bands=3,
        dtype="float32",
        normalisation=Normalisation(mean=(1, 2, 3), std=(2, 2, 2)),
        scale=scale,
        window=window,
        halo=halo,
        **others,
    )
    runtime = torch_runtime.TorchRuntime(network, spec, Compute.pick("cpu", "float32"))
    return Model(SimpleNamespace(network=lambda: network), Predictor(runtime, spec))


def noise(height, width):
    return np.random.default_rng(0).normal(2, 2, (height, width, 3)).astype(np.float32)


def normalised(image):
    return torch.from_numpy((image - (1, 2, 3)) / 2).permute(2, 0, 1)[None].float()


def assert_best(labels, scores):
    """Rounding may swap two classes whose scores are equal to five digits."""
    chosen = scores[0].gather(0, torch.from_numpy(labels).long()[None])
    assert (scores[0].amax(0) - chosen).max() < 1e-5


def test_cores_cover_any_image_exactly_once():
    random = np.random.default_rng(0)
    for _ in range(300):
        down, across = (Axis(*random.integers((1, 0), (50, 20)).tolist()) for _ in range(2))
        extent = Window(*random.integers(0, 9, 2).tolist(), *random.integers(1, 90, 2).tolist())
        covered = np.zeros((extent.height, extent.width), int)
        for window, core, _ in Grid(down, across).blocks(extent):
            covered[core.relative_to(extent).slices] += 1
            assert core.area and core.clipped_to(window) == core == core.clipped_to(extent)
            assert window.height <= down.step + 2 * down.halo
            assert window.width <= across.step + 2 * across.halo
            assert (window.row - extent.row) % down.step == 0
            assert (window.column - extent.column) % across.step == 0
        assert (covered == 1).all()


@pytest.mark.parametrize("size", [(1, 1), (100, 700), (801, 275), (1, 5000), (96, 97)])
def test_a_pointwise_model_gives_the_same_tiled_as_whole(size):
    network, image = Small(nn.Conv2d(3, 8, 1), 1, 1), noise(*size)
    labels = model_of(network).predict(image)
    assert labels.shape == size
    assert_best(labels, network(normalised(image)))


@pytest.mark.parametrize("subpixels", [1, 2, 4])
@pytest.mark.parametrize("scale", [1, 0.5, 0.8, 2])
def test_a_model_that_sees_no_further_than_the_halo_does_too(scale, subpixels, monkeypatch):
    monkeypatch.setattr(torch_runtime, "SCORES_AT_ONCE", {"cpu": 5000})
    network, image = (
        Small(nn.Conv2d(3, 8, 12, stride=4, padding=4), subpixels, 4 // subpixels),
        noise(320, 640),
    )
    seen = F.interpolate(normalised(image), scale_factor=scale, mode="bilinear", antialias=True)
    whole = F.interpolate(network.classifier(network.features(seen)), (320, 640), mode="bilinear")
    assert_best(model_of(network, scale).predict(image), whole)


@pytest.mark.parametrize("reused", [False, True])
def test_folding_batch_norms_keeps_the_output(reused):
    class Body(nn.Sequential):
        out_channels = 8

        def forward(self, images):
            convolved = self[0](images)
            return self[1](convolved) + reused * convolved

    body, image = Body(nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8, momentum=1)), noise(50, 60)
    body(5 * torch.randn(2, 3, 9, 9) + 3)
    network = Small(body, 1, 1).eval()
    model = model_of(network)
    assert_best(model.predict(image), network(normalised(image)))
    assert isinstance(model.predictor.runtime.network.body[1], nn.BatchNorm2d) == reused


def test_invalid_pixels_get_nodata_and_their_values_reach_nobody():
    model, image = model_of(Small(nn.Conv2d(3, 8, 5, padding=2), 1, 1)), noise(200, 200)
    hole = np.zeros(image.shape, bool)
    hole[:120, :130] = True
    with_nan = model.predict(np.where(hole, np.nan, image))
    with_mask = model.predict(np.ma.array(np.where(hole, -9999, image), mask=hole))
    np.testing.assert_array_equal(with_nan == model.nodata, hole[..., 0])
    np.testing.assert_array_equal(with_nan, with_mask)


def averaged_by_loops(network, image, test):
    """Resize, slide, mirror and average over the whole image at once."""
    images, total = normalised(image), 0
    for scale in test.scales:
        height, width = image.shape[:2]
        if test.mode == "sliding":
            height, width = (round(side / scale) for side in test.window)
        summed, seen = torch.zeros(1, 4, *image.shape[:2]), torch.zeros(image.shape[:2])
        for top in range(0, image.shape[0] - height // 2, height // 2):
            for left in range(0, image.shape[1] - width // 2, width // 2):
                top, left = min(top, image.shape[0] - height), min(left, image.shape[1] - width)
                where = (..., slice(top, top + height), slice(left, left + width))
                view = F.interpolate(
                    images[where], scale_factor=scale, mode="bilinear", antialias=True
                )
                for mirror in [[], [-1]][: 1 + test.flip]:
                    scores = network.classifier(network.features(view.flip(mirror))).flip(mirror)
                    summed[where] += F.interpolate(
                        scores, (height, width), mode="bilinear"
                    ).softmax(1)
                seen[where] += 1
        total = total + summed / seen
    return total


class Pooling(nn.Conv2d):
    """It sees all of its input, so that each way of cutting an image gives other scores."""

    def forward(self, images):
        return super().forward(images - 9 * images.mean((2, 3), keepdim=True))


@pytest.mark.parametrize("mode", ["whole", "sliding"])
@pytest.mark.parametrize(("scales", "flip"), [([1], False), ([1], True), ([0.5, 1, 2], True)])
def test_whole_sliding_scales_and_flip_match_loops(mode, scales, flip, monkeypatch):
    monkeypatch.setattr(blocks, "PROBABILITIES_PER_BLOCK", 4 * 50**2)
    network, image = Small(Pooling(3, 8, 12, stride=4, padding=4), 1, 4), noise(192, 448)
    test = testing.Testing(window=(64, 96), overlap=0.5)
    model = model_of(network, test=test).tested(mode=mode, scales=scales, flip=flip)
    with torch.no_grad():
        assert_best(model.predict(image), averaged_by_loops(network, image, model.spec.test))


def test_scales_and_flip_in_blocks_give_what_the_whole_image_would():
    network, image = Small(nn.Conv2d(3, 8, 12, stride=4, padding=4), 1, 4), noise(320, 640)
    model = model_of(network, window=160).tested(scales=[0.5, 1, 2], flip=True)
    with torch.no_grad():
        assert_best(model.predict(image), averaged_by_loops(network, image, model.spec.test))


def test_a_base_size_fits_each_image_whichever_way_round():
    network = Small(nn.Conv2d(3, 8, 12, stride=4, padding=4), 1, 4)
    for size, factor in (((128, 512), 0.5), ((64, 32), 2), ((1024, 128), 0.25)):
        image = noise(*size)
        seen = F.interpolate(
            normalised(image), scale_factor=factor, mode="bilinear", antialias=True
        )
        whole = F.interpolate(network.classifier(network.features(seen)), size, mode="bilinear")
        assert_best(model_of(network, base_size=(256, 64)).predict(image), whole)


def test_an_image_too_large_to_see_whole_is_refused():
    model = model_of(Small(nn.Conv2d(3, 8, 1), 1, 1)).tested(mode="whole")
    with pytest.raises(GigasegError, match="too large to be seen whole"):
        model.predict(np.broadcast_to(np.float32(0), (20_000, 20_000, 3)))


def test_two_lanes_give_the_labels_of_one(run):
    image, found = painted(blobs(64, 11_000)), {}
    for thread_count in (1, 2):
        model = gigaseg.load(run, device="cpu", threads=thread_count)
        with model.predictor.lanes() as lanes:
            found[lanes.threads] = model.predict(image)
    np.testing.assert_array_equal(found[1], found[2])
