"""Pre-training, and starting from earlier weights."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import TINY as TINY_TRAINING
from helpers import blobs, cli, flags_of, painted, save_photo, save_tiff

import gigaseg
from gigaseg.core.reporter import SILENT
from gigaseg.data.class_folders import read_class_folders

TINY = {key: value for key, value in TINY_TRAINING.items() if key != "compiled"}


def write_classes(folder, count):
    for label, name in enumerate(("red", "green", "blue")):
        for index in range(count):
            image = painted(np.full((40 + 9 * index, 70), label), seed=index)
            save_photo(folder / name / f"{index}.JPEG", image)
    return folder


def test_pretraining_learns_and_training_starts_from_it(data, tmp_path):
    folder, first, second = write_classes(tmp_path / "photos", 10), tmp_path / "a", tmp_path / "b"
    result = cli("pretrain", folder, "--out", first, "--steps=40", *flags_of(TINY))
    assert result.exit_code == 0, result.stderr
    assert json.loads((first / "scores.json").read_text())["accuracy"] == 1
    assert "only pre-trained" in cli("predict", first, data, "--out", tmp_path / "maps").stderr

    result = cli(
        "train", data, "--init", first, "--steps=0", "--set=compiled=false", "--out", second
    )
    assert result.exit_code == 0, result.stderr
    before, after = (
        safetensors.torch.load_file(run / "model.safetensors") for run in (first, second)
    )
    kept = [key for key in before if not key.startswith("image_")]
    assert any("merging.1" in key for key in kept) and not any("recovering" in key for key in kept)
    assert all(torch.equal(before[key], after[key]) for key in kept)


def test_the_papers_recipe_counts_epochs(tmp_path):
    for split in ("train", "val"):
        write_classes(tmp_path / "imagenet" / split, 2)
    settings = TINY | {"epochs": 3, "micro_batch": 3}
    result = gigaseg.pretrain(
        tmp_path / "imagenet", tmp_path / "a", recipe="bpt-imagenet", settings=settings
    )
    assert (result.steps, result.recipe.schedule, result.recipe.weight_decay) == (5, "cosine", 0.05)
    again = gigaseg.pretrain(
        tmp_path / "imagenet", tmp_path / "b", recipe=tmp_path / "a/recipe.toml"
    )
    assert (again.run / "model.safetensors").read_bytes() == (
        result.run / "model.safetensors"
    ).read_bytes()


def test_held_out_images_are_never_trained_on(tmp_path):
    write_classes(tmp_path / "train", 10)
    save_photo(tmp_path / "val/unsorted.jpg", painted(blobs(9, 9)))
    names, train, val = read_class_folders(tmp_path, SILENT)
    assert (len(train), len(val), len({*train, *val})) == (24, 6, 30)
    assert all(example.path.parent.name == names[example.label] for example in train + val)


@pytest.mark.parametrize(
    ("count", "flags", "cause"),
    [
        (0, [], "two or more"),
        (1, [], "one image per class"),
        (3, ["--model=graph-segmenter"], "only BPT"),
    ],
)
def test_unfit_pretraining_gets_one_message(tmp_path, count, flags, cause):
    result = cli("pretrain", write_classes(tmp_path, count), "--out", tmp_path / "run", *flags)
    assert result.exit_code == 1 and cause in result.stderr


def test_a_run_started_from_another_keeps_it_unless_training_does_better(run, data, tmp_path):
    classes, ruinous = data / "classes.csv", {"learning_rate": 0.3, "encoder_rate": 1, "batch": 2}
    result = gigaseg.train(data, tmp_path, classes=classes, init=run, steps=4, settings=ruinous)
    assert result.scores.miou == gigaseg.evaluate(run, data / "val").miou
    assert json.loads((tmp_path / "scores.json").read_text())["step"] == 0


def test_a_start_with_other_bands_and_classes(run, tmp_path):
    labels = blobs(100, 300, classes=2)
    save_tiff(tmp_path / "data/a.tif", np.dstack([painted(labels)] * 2).astype(np.uint16))
    save_tiff(tmp_path / "data/a_mask.tif", labels)
    (tmp_path / "classes.csv").write_text("name,value\ngreen,1\nlawn,0\n")
    gigaseg.train(
        tmp_path / "data", tmp_path / "run", classes=tmp_path / "classes.csv", init=run, steps=0
    )
    old, new = (gigaseg.load(folder).network for folder in (run, tmp_path / "run"))
    images = torch.randn(1, 3, 64, 64)
    twice = images.repeat(1, 2, 1, 1)
    torch.testing.assert_close(new.features(twice), old.features(images), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(new(twice)[:, 0], old(images)[:, 1], atol=1e-4, rtol=1e-4)
