"""gigaseg with its defaults, or a peer, trained for the same time and scored on the same data.

Each NAME:MINUTES:SEED is one run, such as gigaseg:4:0, unet:4:0 or fpn:4:1. The name no-merging
is gigaseg without PMB and PRB. The machine must be idle.
Runs that are finished in --scratch are not made again.
"""

import argparse
import json
import sys
from pathlib import Path

from measure import GIGASEG, output

OURS = {
    "gigaseg": [],
    "no-merging": ["--set=model.pmb=false", "--set=model.prb=false"],
    "bpt-fast": ["--model=bpt-fast"],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with train/, val/ and classes.csv")
parser.add_argument("runs", nargs="+", metavar="NAME:MINUTES:SEED")
parser.add_argument("--labels", type=Path, help="shapes, where DATA is one image")
parser.add_argument("--scratch", type=Path, required=True)
options = parser.parse_args()
options.scratch.mkdir(parents=True, exist_ok=True)
data, labels = options.data, options.labels
reading = ["--labels", labels] if labels else ["--classes", data / "classes.csv"]


def scores(name, minutes, seed, run):
    budget = "--minutes", minutes, "--seed", seed
    if name not in OURS:
        script = Path(__file__).with_name("peer_training.py")
        return json.loads(output(sys.executable, script, name, data, *reading, *budget))
    output(*GIGASEG, "train", data, *reading, *budget, *OURS[name], "--out", run, "--overwrite")
    steps = json.loads((run / "log.jsonl").read_text().splitlines()[-1])["step"]
    found = output(*GIGASEG, "evaluate", run, data, *reading, "--split=val", "--json")
    return json.loads(found) | {"steps": steps}


print("| Model | Minutes | Seed | Steps | mIoU | Boundary IoU | Last class's IoU and F1 |")
print("|---" * 7 + "|")
for parts in (text.split(":") for text in options.runs):
    run = options.scratch / "-".join([data.stem, *parts])
    record = run.with_name(f"{run.name}.json")
    if not record.exists():
        record.write_text(json.dumps(scores(*parts, run)))
    found = json.loads(record.read_text())
    last = found["classes"][-1]
    figures = [f"{100 * n:.1f}" for n in (found["miou"], found["boundary_iou"])]
    figures.append(f"{100 * last['iou']:.1f}, {100 * last['f1']:.1f}")
    print("|", " | ".join([*parts, str(found["steps"]), *figures]), "|", flush=True)
