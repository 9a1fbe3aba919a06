"""Train each row of a paper's ablation table for the same number of steps, and score it.

Rows that are finished in --scratch are not trained again.
"""

import argparse
import json
from pathlib import Path

import gigaseg

NO_GT = {"model.gr": False, "model.lr": False}
NO_BA = {"model.ba": False}
TABLES = {
    "bpt-5": {
        "Whole": {},
        "No PMB, no PRB": {"model.pmb": False, "model.prb": False},
        "No PMB": {"model.pmb": False},
        "No PRB": {"model.prb": False},
        "No boundary task, no FFM": {"model.boundary_task": False, "model.ffm": False},
        "No FFM": {"model.ffm": False},
        "No far context": {"model.context": 0},
    },
    "graph-segmenter-7": {
        fusion: NO_BA | {"model.fusion": fusion} for fusion in ("gr-lr", "parallel", "lr-gr")
    },
    "graph-segmenter-8": {
        f"theta {theta} v": NO_BA | {"model.theta": theta} for theta in (0.25, 2, 1, 0.5, 0.125)
    },
    "graph-segmenter-9": {
        "Swin-GTBA": {},
        "Swin": NO_GT | NO_BA,
        "Swin-GT": NO_BA,
        "Swin-BA": NO_GT,
    },
    "graph-segmenter-10": {
        "Swin-GT": NO_BA,
        "Swin": NO_GT | NO_BA,
        "Swin-GR": NO_BA | {"model.lr": False},
        "Swin-LR": NO_BA | {"model.gr": False},
    },
    "graph-segmenter-w": {"Swin-GT": NO_BA, "Full W": NO_BA | {"model.gr_weight": "full"}},
    "graph-segmenter-11": {
        f"r {ratio}": NO_BA | {"model.ratio": ratio} for ratio in (16, 2, 4, 8, 32)
    },
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", choices=TABLES)
parser.add_argument("data", type=Path, help="a folder with train/, val/ and classes.csv")
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--steps", type=int, default=600)
parser.add_argument("--model", help="default: the paper's preset for a CPU")
options = parser.parse_args()
model = options.model or options.table.rpartition("-")[0]


def score(settings, seed):
    changes = (f"{key}={value}" for key, value in sorted(settings.items()))
    run = options.scratch / ",".join(
        [options.data.name, model, str(options.steps), str(seed), *changes]
    )
    record = run / "ablation.json"
    if not record.exists():
        val = options.data / "val"
        gigaseg.train(
            options.data / "train", run, val=val, classes=options.data / "classes.csv", model=model,
            steps=options.steps, seed=seed, settings=settings | {"compiled": False},
            overwrite=True,
        )  # fmt: skip
        scores = gigaseg.evaluate(run, val)
        record.write_text(json.dumps([scores.miou, scores.boundary_iou]))
    return json.loads(record.read_text())


rows = [(row, settings, 0) for row, settings in TABLES[options.table].items()]
print("| Row | Seed | mIoU | Boundary IoU |\n|---|---|---|---|")
# The first row again, with another seed, shows the noise.
for row, settings, seed in [*rows, (*rows[0][:2], 1)]:
    miou, boundary_iou = score(settings, seed)
    print(f"| {row} | {seed} | {100 * miou:.1f} | {100 * boundary_iou:.1f} |", flush=True)
