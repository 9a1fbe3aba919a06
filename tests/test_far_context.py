"""Far context: what is read, that blocks do not show in it, and that it can be learnt."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import TINY, blobs, class_table, painted, randomise_zero_layers, save_photo

import gigaseg
from gigaseg.core.settings import BPTSettings
from gigaseg.core.spec import ModelSpec, Normalisation
from gigaseg.core.window import Window
from gigaseg.inference.predictor import Predictor
from gigaseg.models.bpt.network import BPT
from gigaseg.models.segmenter import Context
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import ArraySource
from gigaseg.raster.surroundings import read_surroundings
from gigaseg.runtimes.torch_device import Compute
from gigaseg.runtimes.torch_runtime import TorchRuntime
from gigaseg.training.augmentation import Turn

SHAPE = {"encoder": "patches", "width": 16, "detail_width": 8, "reach": 2, "keep": 0.5}


def model_of(window=384, **shape):
    settings = BPTSettings(**SHAPE | {"levels": 2, "shortcut": True, "context": 256} | shape)
    torch.manual_seed(0)
    network = randomise_zero_layers(BPT(settings, classes=3)).eval()
    spec = ModelSpec(
        network=settings, classes=class_table(0, 1, 2), bands=3, dtype="uint8", scale=1,
        normalisation=Normalisation(mean=(100,) * 3, std=(60,) * 3), window=window, halo=64,
    )  # fmt: skip
    runtime = TorchRuntime(network, spec, Compute.pick("cpu", "float32"))
    return gigaseg.Model(SimpleNamespace(network=lambda: network), Predictor(runtime, spec))


def scores(model, image, window):
    source = ArraySource(image)
    around = read_surroundings(source, window, 1, 4)
    whole = window.relative_to(window)
    strips = model.predictor.runtime.probabilities(source.read(window), whole, Scale(1, 1), around)
    return np.concatenate([strip for _, strip in strips], axis=1)


@pytest.mark.parametrize("seed", range(5))
def test_the_view_holds_the_means_of_valid_pixels_on_the_images_own_grid(seed):
    random = np.random.default_rng(seed)
    factor, size = int(random.integers(1, 6)), random.integers(50, 700, 2).tolist()
    image = random.normal(size=(*size, 2)).astype(np.float32)
    image[random.random(size) < 0.3] = np.nan
    window = Window(*random.integers(size).tolist(), 40, 60).clipped_to(Window(0, 0, *size))
    around = read_surroundings(ArraySource(image), window, 1, factor)
    assert 64 <= around.row < 128 and 64 <= around.column < 128
    for row, column in random.integers(around.patch.valid.shape, size=(300, 2)):
        top = round(window.row + (row - around.row) * factor)
        left = round(window.column + (column - around.column) * factor)
        cell = image[max(top, 0) : max(top + factor, 0), max(left, 0) : max(left + factor, 0)]
        assert top % factor == left % factor == 0
        assert around.patch.valid[row, column] == np.isfinite(cell).any()
        if np.isfinite(cell).any():
            found = around.patch.pixels[:, row, column]
            np.testing.assert_allclose(found, np.nanmean(cell, (0, 1)), atol=1e-5)


@pytest.mark.parametrize("pmb", [True, False])
def test_a_tiles_scores_do_not_depend_on_the_block_that_holds_it(pmb):
    model, image = model_of(pmb=pmb), painted(blobs(1024, 1280, cell=50))
    whole = scores(model, image, Window(0, 0, 1024, 1280))
    for window in (Window(192, 448, 256, 256), Window(704, 0, 320, 640)):
        core = window.grown(-64)
        part = scores(model, image, window)[:, *core.relative_to(window).slices]
        np.testing.assert_allclose(part, whole[:, *core.slices], atol=1e-5)
    assert (model.predict(image) == whole.argmax(0)).mean() > 0.9999


def test_context_reaches_as_far_as_it_says_and_no_further():
    model, image, window = model_of(), painted(blobs(1280, 1280, cell=50)), Window(576, 576, 64, 64)
    near, far = image.copy(), 255 - image
    near[576:640, 750:800] = 255
    far[256:1024, 256:1024] = image[256:1024, 256:1024]
    plain = scores(model, image, window)
    assert np.abs(scores(model, near, window) - plain).max() > 1e-5
    np.testing.assert_array_equal(scores(model, far, window), plain)


def test_an_empty_view_is_the_same_as_none():
    network, images = model_of().network, torch.randn(2, 3, 64, 128)
    view = torch.zeros(2, 3, 192, 192), torch.zeros(2, 1, 192, 192, dtype=bool)
    context = Context(*view, torch.full((2, 2), 70.0), torch.full((2, 2), 0.25))
    torch.testing.assert_close(network(images, None, context), network(images))


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_a_turned_crop_lies_where_its_turned_view_says(mirror, quarters):
    view, turn = torch.randn(1, 1, 192, 192), Turn(mirror, quarters)
    context = Context(view, view > 0, torch.tensor([(70.0, 90)]), torch.tensor([(0.5, 0.25)]))
    turned, crop = turn.of_context(context, (20, 120)), turn.of(view[..., 70:80, 90:120])
    window = Window(*turned.corner[0].int().tolist(), *crop.shape[2:])
    assert torch.equal(turned.images[..., *window.slices], crop)
    assert turned.step[0].tolist() == ([0.25, 0.5] if quarters % 2 else [0.5, 0.25])


def test_parts_and_mirror_images_keep_their_place_in_the_view():
    source = ArraySource(np.random.default_rng(0).integers(255, size=(300, 300), dtype=np.uint8))
    window, part = Window(30, 50, 100, 120), Window(5, 7, 20, 40)
    around = read_surroundings(source, window, 1, 1).of_part(part).mirrored(part.width)
    shown = around.patch.crop(Window(int(around.row), int(around.column), 20, 40))
    np.testing.assert_array_equal(shown.pixels, source.read(window).crop(part).mirrored().pixels)


def cued(kind, seed):
    """Water, whose class only a mark 280 px away gives away."""
    random = np.random.default_rng(seed)
    labels, (row, other) = np.zeros((512, 512), np.uint8), random.integers(416, size=2)
    labels[row : row + 96, 10:106] = 1
    image = painted(labels, seed)
    other = np.clip(other, row - 60, row + 60).clip(0)
    image[other : other + 64, 386:450] = 255 * (kind - 1)
    return (image[:, ::-1], kind * labels[:, ::-1]) if seed % 4 < 2 else (image, kind * labels)


def test_a_cue_beyond_the_crop_is_learnt_and_used(tmp_path):
    for seed in range(16):
        image, labels = cued(1 + seed % 2, seed)
        save_photo(tmp_path / f"data/{seed}.tif", image)
        save_photo(tmp_path / f"data/{seed}_mask.tif", labels)
    settings = TINY | {"learning_rate": 0.005, "batch": 8, "scale": 1, "class_sampling": 1}
    result = gigaseg.train(
        tmp_path / "data", tmp_path / "run", steps=200, settings=settings | {"model.context": 512}
    )
    model = gigaseg.load(result.run)
    for seed in range(100, 104):
        image, labels = cued(1 + seed % 2, seed)
        assert (model.predict(image) == labels)[labels > 0].mean() > 0.8


def test_flat_ground_is_merged_into_larger_tokens_than_busy_ground():
    busy = np.arange(500) // 32 % 4 < 2
    image = np.where(busy[:, None], np.random.default_rng(0).integers(256, size=(300, 500, 3)), 90)
    hole = np.zeros(image.shape, bool)
    hole[256:] = True
    model = model_of(reach=4)
    tokens = model.merged_tokens(np.ma.array(image.astype(np.uint8), mask=hole))
    patches, first, second = tokens.levels
    assert [len(np.unique(level[:256])) for level in tokens.levels] == [128, 64, 32]
    assert all((level[256:] == -1).all() for level in (*tokens.levels, tokens.context))
    assert len(np.unique(first[:256, ~busy])) < len(np.unique(first[:256, busy])) / 2
    # A merge only joins tokens.
    assert len(np.unique(first * 1000 + second)) == len(np.unique(first))
    assert patches.shape == tokens.context.shape == (300, 500) and tokens.picture.mode == "RGB"
    with pytest.raises(gigaseg.GigasegError, match="16 Mpx"):
        model.merged_tokens(np.broadcast_to(np.uint8(0), (5000, 5000, 3)))


def test_the_picture_of_tokens_and_its_limit_take_no_test_scales(monkeypatch):
    monkeypatch.setattr("gigaseg.api.model.LARGEST_TOKEN_IMAGE", 200 * 200)
    model, image = model_of(reach=4), np.full((200, 200, 3), 90, np.uint8)
    scaled = model.tested(scales=(1, 2)).merged_tokens(image)
    assert np.array_equal(scaled.levels, model.merged_tokens(image).levels)
