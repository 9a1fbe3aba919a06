"""The usual way to map a raster: a ResNet-18 U-Net under MONAI's sliding window.

Its weights are random, which changes nothing in its speed. It prints the seconds from opening
the input to closing the output, so that start-up does not count against it.
"""

import sys
import time

import rasterio
import segmentation_models_pytorch as smp
import torch
from monai.inferers import sliding_window_inference

source, out, classes = sys.argv[1], sys.argv[2], int(sys.argv[3])
network = smp.Unet("resnet18", encoder_weights=None, classes=classes).eval()

started = time.perf_counter()
with rasterio.open(source) as dataset:
    image, profile = torch.from_numpy(dataset.read())[None].float() / 255, dataset.profile
with torch.inference_mode():
    scores = sliding_window_inference(image, (512, 512), 1, network, overlap=0.25, mode="gaussian")
with rasterio.open(out, "w", **profile | {"count": 1}) as dataset:
    dataset.write(scores.max(1).indices.byte().numpy())
print(time.perf_counter() - started)
