"""Write a fixture of each file that a release stores, with the labels that each model predicts.

Run it with the release installed, in the directory for that release's format version:

    cd tests/stored/format_1 && python ../create_fixtures.py

`format_1` was written by commit fd0a17c with PyTorch 2.15. Never regenerate a released version.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

import gigaseg

CLASS_NAMES = ("red", "green", "blue")
CLASS_COLORS = np.array([(200, 60, 60), (60, 200, 60), (60, 60, 200)])
CLASS_VALUES = np.array([10, 20, 80], np.uint8)
COMMON_SETTINGS = {"pretrained": False, "crop": 64, "batch": 4, "learning_rate": 0.02}
SMALL_BPT = COMMON_SETTINGS | {"model.width": 16, "model.detail_width": 8, "model.levels": 1}
PATCH_BPT = SMALL_BPT | {"model.encoder": "patches"}
RESNET_BPT = SMALL_BPT | {
    "model.encoder": "resnet18.a1_in1k@layer1.0,layer2.0",
    "model.encoder_stride": 8,
    "model.context": 256,
    "model.output_stride": 1,
}
GRAPH_SEGMENTER = COMMON_SETTINGS | {
    "model.width": 4,
    "model.heads": 1,
    "model.depths": [2, 1, 1, 1],
    "model.ratio": 2,
    "model.stages": [2],
    "model.head_width": 8,
}
UNFINISHED_COMMANDS = {
    "unfinished_run": {
        "function": "train",
        "data": "data/segmentation",
        "options": {
            "classes": "data/classes.csv",
            "steps": 80,
            "settings": PATCH_BPT | {"compiled": False},
        },
    },
    "unfinished_finetuning": {
        "function": "train",
        "data": "data/segmentation/images/0.png",
        "options": {
            "labels": "data/shapes.geojson",
            "class_field": "kind",
            "bands": "1,2,3",
            "bare_ground": "background",
            "line_width": 3,
            "init": "bpt_patches",
            "steps": 40,
            "settings": COMMON_SETTINGS | {"compiled": False},
        },
    },
    "unfinished_pretraining": {
        "function": "pretrain",
        "data": "data/classification",
        "options": {"steps": 40, "settings": PATCH_BPT},
    },
}


class InterruptingReporter(gigaseg.Reporter):
    def progress(self, task, done, status=""):
        if task == "Training" and done >= 0.8:
            raise KeyboardInterrupt


def save_image(path, array):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path, optimize=True)


def create_labels(height, width, seed):
    cells = np.random.default_rng(seed).integers(3, size=(height // 24 + 1, width // 24 + 1))
    return cells.repeat(24, 0).repeat(24, 1)[:height, :width]


def create_image(labels, seed):
    noise = 12 * np.random.default_rng(seed).integers(-1, 2, labels.shape)
    return (CLASS_COLORS[labels] + noise[..., None]).astype(np.uint8)


def write_data():
    for index in range(5):
        labels = create_labels(144, 168, index)
        save_image(f"data/segmentation/images/{index}.png", create_image(labels, index))
        save_image(f"data/segmentation/masks/{index}.png", CLASS_VALUES[labels])
        for label, name in enumerate(CLASS_NAMES):
            image = create_image(np.full((40, 48), label), index)
            save_image(f"data/classification/{name}/{index}.png", image)
    rows = (f"{name},{value}\n" for name, value in zip(CLASS_NAMES, CLASS_VALUES, strict=True))
    Path("data/classes.csv").write_text("name,value\n" + "".join(rows))
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
    features = [
        {
            "type": "Feature",
            "properties": {"kind": "green"},
            "geometry": {
                "type": "Polygon",
                "coordinates": [(24 * (corners + cell[::-1])).tolist()],
            },
        }
        for cell in np.argwhere(create_labels(144, 168, 0)[::24, ::24] == 1)
    ]
    collection = {"type": "FeatureCollection", "features": features}
    Path("data/shapes.geojson").write_text(json.dumps(collection))
    save_image("data/input.png", create_image(create_labels(200, 300, 99), 99))


def write_models():
    options = {"classes": "data/classes.csv", "steps": 120}
    data = "data/segmentation"
    gigaseg.train(data, "bpt_resnet", settings=RESNET_BPT, **options)
    gigaseg.train(
        data, "graph_segmenter", model="graph-segmenter", settings=GRAPH_SEGMENTER, **options
    )
    settings = PATCH_BPT | {"compiled": False, "model.context": 256}
    gigaseg.train(data, "onnx_source", settings=settings, **options)
    gigaseg.export("onnx_source", "bpt.onnx")
    shutil.rmtree("onnx_source")
    gigaseg.pretrain("data/classification", "pretraining", steps=40, settings=PATCH_BPT)
    for name, command in UNFINISHED_COMMANDS.items():
        with suppress(KeyboardInterrupt):
            getattr(gigaseg, command["function"])(
                command["data"], name, **command["options"], reporter=InterruptingReporter()
            )
    Path("unfinished_commands.json").write_text(json.dumps(UNFINISHED_COMMANDS, indent=2))


def write_expected_labels():
    image = np.asarray(Image.open("data/input.png"))
    settings = {"compiled": False}
    gigaseg.train(
        "data/segmentation", "initialized", init="pretraining", steps=0, settings=settings
    )
    models = {name: name for name in ("bpt_patches", "bpt_resnet", "graph_segmenter", "bpt.onnx")}
    models |= {name: f"{name}/unfinished" for name in ("unfinished_run", "unfinished_finetuning")}
    for name, path in (models | {"pretraining": "initialized"}).items():
        labels = gigaseg.load(path, runtime="float32").predict(image)
        save_image(f"expected_labels/{name}.png", labels)
    shutil.rmtree("initialized")
    for name in ("bpt_resnet", "graph_segmenter"):
        model = gigaseg.load(name)
        assert "int8" in model.runtime, model.runtime
    gigaseg.predict("bpt_resnet", "data/input.png", "map.tif", runtime="float32")


if __name__ == "__main__":
    write_data()
    write_models()
    write_expected_labels()
