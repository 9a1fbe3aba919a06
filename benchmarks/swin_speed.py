"""`graph-segmenter-t`, from pixels to labels, beside `transformers`' bare Swin-T UperNet."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from measure import output

import gigaseg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with train/, val/ and classes.csv")
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--steps", type=int, default=150, help="an untrained model fails in int8")
parser.add_argument("--side", type=int, default=2048)
options = parser.parse_args()

run = options.scratch / "graph-segmenter-t"
if not (run / "model.json").exists():
    classes = options.data / "classes.csv"
    gigaseg.train(
        options.data, run, classes=classes, model="graph-segmenter-t", steps=options.steps
    )
model = gigaseg.load(run)
image = np.random.default_rng(0).integers(256, size=(options.side, options.side, 3), dtype=np.uint8)
peer = Path(__file__).with_name("peer_speed.py"), "swin-upernet", str(len(model.classes))
theirs = float(output(sys.executable, *peer, "--scratch", options.scratch))
model.predict(image)  # The peer is warmed up too.
started = time.perf_counter()
model.predict(image)
ours = options.side**2 / 1e6 / (time.perf_counter() - started)
print(f"{model.runtime}: {ours:.2f} Mpx/s, {ours / theirs:.2f}x the peer's {theirs:.2f}")
