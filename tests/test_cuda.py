"""What only a card can run."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from helpers import TINY, blobs, painted

import gigaseg
from gigaseg.runtimes.torch_device import Compute

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize(
    ("runtime", "share"), [("float32", 0.9999), ("auto", 0.99), ("pytorch-compiled", 0.99)]
)
def test_a_card_gives_the_cpus_labels_on_one_stream_and_on_several(run, runtime, share):
    on_cpu = gigaseg.load(run, device="cpu", runtime="float32")
    on_card = gigaseg.load(run, device="cuda", runtime=runtime)
    for size in ((300, 200), (4000, 5000)):
        image = painted(blobs(*size))
        labels = on_card.predict(image)
        assert (labels == on_cpu.predict(image)).mean() > share
        np.testing.assert_array_equal(labels, on_card.predict(image))


@contextmanager
def limit_free_memory(byte_count):
    """Occupy the rest of the GPU, as another program would."""
    torch.cuda.empty_cache()
    occupied = torch.empty(torch.cuda.mem_get_info()[0] - byte_count, dtype=torch.uint8, device=0)
    try:
        yield
    finally:
        del occupied
        torch.cuda.empty_cache()


def test_float32_convolution_is_not_rounded_to_tf32():
    images, weight = torch.randn(4, 64, 64, 64), torch.randn(64, 64, 3, 3)
    expected = torch.conv2d(images.double(), weight.double())
    with Compute.for_prediction("cuda", float32=True).run_operators("in a test", ""):
        actual = torch.conv2d(images.cuda(), weight.cuda()).cpu()
    # TF32 has errors of about 3e-2 here.
    assert (actual - expected).abs().max() < 1e-3


def test_batch_is_split_to_fit_the_free_memory(data, tmp_path):
    settings = {"pretrained": False, "compiled": False, "crop": 512, "precision": "float32"}
    with limit_free_memory(4 << 30):
        result = gigaseg.train(data, tmp_path, model="bpt-pvt", steps=4, settings=settings)
    assert result.recipe.micro_batch < result.recipe.batch and result.steps == 4


def test_out_of_memory_in_prediction_is_one_message(run):
    model = gigaseg.load(run, device="cuda").tested(mode="whole")
    image = np.zeros((8000, 8000, 3), np.uint8)
    with limit_free_memory(256 << 20), pytest.raises(gigaseg.GigasegError, match="Out of memory"):
        model.predict(image)


def test_a_card_trains_with_far_context(data, tmp_path):
    settings = TINY | {"model.context": 256}
    assert (
        gigaseg.train(data, tmp_path, steps=80, settings=settings, device="cuda").scores.miou > 0.7
    )
