"""The bare network speed of a peer at its best, with no reading, overlap, argmax or writing.

Its weights are random, which changes nothing in its speed. It prints Mpx/s on 1024 px windows.
`unet` and `fpn` run in OpenVINO's int8, at the better of its two scheduling modes. `swin-upernet`
is `transformers`' Swin-T UperNet in PyTorch, at the better of float32 and bfloat16.
"""

import argparse
import contextlib
import sys
import time
from pathlib import Path

import numpy as np

from gigaseg.runtimes.openvino_import import import_silenced

SIDE, SECONDS = 1024, 3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("network", choices=["unet", "fpn", "swin-upernet"])
parser.add_argument("classes", type=int)
parser.add_argument("--scratch", type=Path, required=True)
options = parser.parse_args()
window = np.random.default_rng(0).normal(size=(1, 3, SIDE, SIDE)).astype(np.float32)


def rate(start, wait=lambda: None, side=SIDE):
    start(), start(), wait()
    began, count = time.perf_counter(), 0
    while time.perf_counter() - began < SECONDS:
        start()
        count += 1
    wait()
    return count * side**2 / 1e6 / (time.perf_counter() - began)


def quantise(openvino, path):
    import segmentation_models_pytorch as smp
    import torch

    build = {"unet": smp.Unet, "fpn": smp.FPN}[options.network]
    network = build("resnet18", encoder_weights=None, classes=options.classes).eval()
    graph = openvino.convert_model(torch.export.export(network, (torch.from_numpy(window),)))
    graph.reshape(window.shape)
    nncf = import_silenced("nncf")
    with contextlib.redirect_stdout(sys.stderr):
        graph = nncf.quantize(graph, nncf.Dataset([window] * 2), subset_size=2)
    openvino.save_model(graph, path, compress_to_fp16=False)


def int8_rates():
    openvino = import_silenced("openvino")
    path = options.scratch / f"{options.network}-{options.classes}-int8.xml"
    if not path.exists():
        quantise(openvino, path)
    for hint in ("LATENCY", "THROUGHPUT"):
        settings = {"PERFORMANCE_HINT": hint, "ENABLE_HYPER_THREADING": True}
        queue = openvino.AsyncInferQueue(openvino.Core().compile_model(path, "CPU", settings))
        yield rate(lambda queue=queue: queue.start_async(window, share_inputs=True), queue.wait_all)


def swin_rates():
    import torch
    from transformers import SwinConfig, UperNetConfig, UperNetForSemanticSegmentation

    import gigaseg.api  # noqa: F401  It gets the same allocator setting.

    backbone = SwinConfig(out_features=[f"stage{n}" for n in (1, 2, 3, 4)])
    config = UperNetConfig(
        backbone_config=backbone, num_labels=options.classes, use_auxiliary_head=False
    )
    network = UperNetForSemanticSegmentation(config).eval().to(memory_format=torch.channels_last)
    # A multiple of its windows, so that it wastes no work on padding.
    images = torch.from_numpy(window[..., :448, :448]).to(memory_format=torch.channels_last)
    for dtype in (torch.float32, torch.bfloat16):
        network, images = network.to(dtype), images.to(dtype)
        with torch.inference_mode():
            yield rate(lambda network=network, images=images: network(images), side=448)


print(max(swin_rates() if options.network == "swin-upernet" else int8_rates()))
