"""On an otherwise idle card: the memory of `predict`, and the network's speed beside a U-Net's."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import segmentation_models_pytorch as smp
import torch
from measure import output
from mosaic import write_mosaic

import gigaseg

PREDICT = """
import sys, torch, gigaseg
gigaseg.predict(*sys.argv[1:], device="cuda", overwrite=True)
print(torch.cuda.max_memory_allocated() / 1e6)
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", type=Path, help="a folder of RGB images to make mosaics of")
parser.add_argument("run", type=Path)
parser.add_argument("--scratch", type=Path, required=True)
options = parser.parse_args()
options.scratch.mkdir(parents=True, exist_ok=True)


def used_mb():
    query = "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0"
    return float(output("nvidia-smi", *query)) * 2**20 / 1e6


for side in (2448, 5000):
    source = write_mosaic(options.images, options.scratch / f"{side}x{side}.tif", side, side)
    peak = idle = used_mb()
    command = sys.executable, "-c", PREDICT, options.run, source, options.scratch / "map.tif"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            peak = max(peak, used_mb())
        allocated = float(process.stdout.read())
    print(f"{side} px: {peak - idle:.0f} MB in all, {allocated:.0f} MB allocated", flush=True)


@torch.inference_mode()
def rate(network):
    images = torch.randn(4, 3, 1024, 1024, device="cuda").to(memory_format=torch.channels_last)
    with model.predictor.runtime.compute.autocast():
        for count in (5, 30):
            started = time.perf_counter()
            for _ in range(count):
                network(images)
            torch.cuda.synchronize()
    return count * 4 * 1024**2 / 1e6 / (time.perf_counter() - started)


model = gigaseg.load(options.run, device="cuda")
unet = smp.Unet("resnet18", encoder_weights=None, classes=len(model.classes)).eval()
unet.to("cuda", memory_format=torch.channels_last)
ours, theirs = rate(model.predictor.runtime.network), rate(unet)
print(f"{model.runtime}: {ours:.0f} Mpx/s, {ours / theirs:.2f}x the U-Net's {theirs:.0f}")
