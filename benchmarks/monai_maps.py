"""Predict images with a saved U-Net under MONAI's Gaussian sliding window.

Arguments: MODEL_DIRECTORY INPUT_DIRECTORY OUTPUT_DIRECTORY RELATIVE_IMAGE_PATH...
"""

import json
import sys
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
from monai.inferers import sliding_window_inference
from PIL import Image

model_directory, input_directory, output_directory, *paths = map(Path, sys.argv[1:])
mean, std = json.loads((model_directory / "normalisation.json").read_text()).values()
network = smp.from_pretrained(str(model_directory), encoder_weights=None).eval()
for path in paths:
    pixels = np.asarray(Image.open(input_directory / path).convert("RGB"))
    image = torch.from_numpy((pixels - mean) / std).float().permute(2, 0, 1)[None]
    with torch.inference_mode():
        logits = sliding_window_inference(image, 512, 1, network, overlap=0.25, mode="gaussian")
    output_path = output_directory / path.with_suffix(".png")
    output_path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(logits[0].argmax(0).byte().numpy()).save(output_path)
