"""`gigaseg predict` beside the peers, in one run: speed, memory and mIoU, and a plot.

The models are those of accuracy.py, which trains any that --scratch does not hold yet. The peers
are timed before and after ours, in case the machine's speed drifts.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from matplotlib import pyplot
from measure import GIGASEG, PEER_PYTHON, measure, output
from mosaic import write_mosaic

from gigaseg.core.spec import ModelSpec

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with train/, val/ and classes.csv")
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument(
    "--models", nargs="+", default=["gigaseg", "bpt-fast"], help="accuracy.py's names"
)
parser.add_argument("--side", type=int, default=16384)
parser.add_argument("--usual-side", type=int, default=2048, help="it needs over 12 GB at 16384")
options = parser.parse_args()
here, scratch, peers = Path(__file__).parent, options.scratch, ["unet", "fpn"]

runs = {name: scratch / f"{options.data.stem}-{name}-4-0" for name in options.models + peers}
trainings = (f"{name}:4:0" for name in runs)
output(sys.executable, here / "accuracy.py", options.data, *trainings, "--scratch", scratch)
large, small = (
    write_mosaic(options.data / "val", scratch / f"{side}x{side}.tif", side, side)
    for side in (options.side, options.usual_side)
)
spec, out = ModelSpec.read(runs[options.models[0]]), scratch / "map.tif"
classes = str(len(spec.classes))


def peer_rates():
    script = sys.executable, here / "peer_speed.py"
    rates = {
        n: float(output(*script, n, classes, "--scratch", scratch)) / spec.scale**2 for n in peers
    }
    seconds = float(output(PEER_PYTHON, here / "usual_script.py", small, out, classes))
    return rates | {"usual": options.usual_side**2 / 1e6 / seconds}


def miou(name):
    return 100 * json.loads(Path(f"{runs[name]}.json").read_text())["miou"]


before = peer_rates()
costs = {
    name: measure(*GIGASEG, "predict", runs[name], large, "--out", out, "--overwrite")
    for name in options.models
}
after = peer_rates()
means = {name: statistics.mean([before[name], after[name]]) for name in before}
print("| Model | Mpx/s | To the faster int8 network | To the usual script | Peak MB | mIoU |")
print("|---" * 6 + "|")
for name, cost in costs.items():
    rate = options.side**2 / 1e6 / cost.seconds
    ratios = f"{rate / max(means[peer] for peer in peers):.2f} | {rate / means['usual']:.0f}"
    print(f"| {name} | {rate:.1f} | {ratios} | {cost.peak_mb:.0f} | {miou(name):.1f} |")
for name in before:
    score = miou("unet" if name == "usual" else name)
    print(f"| {name} | {before[name]:.3g} and {after[name]:.3g} | | | | {score:.1f} |", flush=True)

points = {name: (options.side**2 / 1e6 / cost.seconds, miou(name)) for name, cost in costs.items()}
points |= {f"{name}, bare int8 network": (means[name], miou(name)) for name in peers}
points["unet, the usual script"] = means["usual"], miou("unet")
figure, axes = pyplot.subplots(figsize=(6.4, 3.6), layout="constrained")
for name, point in points.items():
    axes.plot(*point, "o", color="tab:blue" if name in costs else "grey")
    axes.annotate(name, point, (6, 5), textcoords="offset points")
axes.set(xlabel="Mpx/s", ylabel="mIoU after 4 minutes", xlim=(0, 1.2 * max(points.values())[0]))
axes.margins(y=0.12)
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(scratch / "speed.png", dpi=110)

subprocess.run(
    [
        sys.executable,
        here / "commands.py",
        options.data,
        runs[options.models[0]],
        large,
        "--scratch",
        scratch,
    ],
    check=True,
)
