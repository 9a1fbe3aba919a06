"""Training runs with damaged files, changed data, many classes and unusual directory names."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
from helpers import TINY, VALUES, Interrupt, blobs, painted, save_photo, save_tiff, write_data

import gigaseg
from gigaseg.data import pinning

OPTIONS = {"steps": 24, "settings": TINY, "device": "cpu"}


def train_until_interrupted(data, run_directory):
    with pytest.raises(KeyboardInterrupt):
        gigaseg.train(data, run_directory, **OPTIONS, reporter=Interrupt("Training", 0.6))
    return run_directory


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The data, an uninterrupted run, and the same run interrupted."""
    directory = tmp_path_factory.mktemp("recovery")
    data = write_data(directory / "data", 5)
    finished = gigaseg.train(data, directory / "finished", **OPTIONS).run
    return data, finished, train_until_interrupted(data, directory / "interrupted")


@pytest.mark.parametrize(
    ("name", "kept_fraction", "padding"),
    [
        ("log.jsonl", 0.4, b""),
        ("log.jsonl", 0.4, b"\0" * 500),
        ("survey.npz", 0.5, b""),
        ("survey.npz", 0, b""),
        ("split.json", 0.5, b""),
        ("recipe.toml", 0, b""),
    ],
    ids=["log", "zeroed log", "survey", "empty survey", "split", "recipe"],
)
def test_run_with_truncated_file_ends_in_the_same_weights(
    runs, tmp_path, name, kept_fraction, padding
):
    data, finished, interrupted = runs
    run = shutil.copytree(interrupted, tmp_path / "run")
    content = (path := run / "unfinished" / name).read_bytes()
    path.write_bytes(content[: int(kept_fraction * len(content))] + padding)

    gigaseg.train(data, run, **OPTIONS)

    for compared in ("model.safetensors", "split.json", "recipe.toml"):
        assert (run / compared).read_bytes() == (finished / compared).read_bytes()
    steps = [json.loads(line)["step"] for line in (run / "log.jsonl").read_text().splitlines()]
    assert steps == sorted(steps) and (steps[0], steps[-1]) == (6, 24)


def test_truncated_job_file_is_named_and_the_checkpoint_is_kept(runs, tmp_path):
    run = shutil.copytree(runs[2], tmp_path / "run")
    os.truncate(run / "unfinished/job.json", 30)
    with pytest.raises(gigaseg.GigasegError, match=r"job\.json is missing or damaged"):
        gigaseg.train(runs[0], run, **OPTIONS)
    assert (run / "unfinished/checkpoint.safetensors").exists()


@pytest.mark.parametrize("changed_file", ["masks/1.tif", "images/1.tif"])
def test_change_of_equal_size_is_detected_in_a_large_data_set(tmp_path, monkeypatch, changed_file):
    monkeypatch.setattr(pinning, "MAX_HASHED_FILE_COUNT", 2)
    data = tmp_path / "data"

    def save_file(name, seed):
        labels = blobs(70, 70, seed=seed)
        save_tiff(data / name, VALUES[labels] if "masks" in name else painted(labels))
        return (data / name).stat().st_size

    for index in range(5):
        save_file(f"images/{index}.tif", index)
        save_file(f"masks/{index}.tif", index)
    run = train_until_interrupted(data, tmp_path / "run")
    assert (data / changed_file).stat().st_size == save_file(changed_file, seed=9)

    with pytest.raises(gigaseg.GigasegError, match="the data changed"):
        gigaseg.train(data, run, **OPTIONS)


@pytest.mark.parametrize("class_count", [33, 255])
def test_many_classes_train_and_predict(tmp_path, class_count):
    labels = (np.arange(256).reshape(16, 16) % class_count).repeat(8, 0).repeat(8, 1)
    colors = np.random.default_rng(0).integers(256, size=(class_count, 3), dtype=np.uint8)
    for part, part_labels in (("train", labels), ("val", labels.T)):
        save_photo(tmp_path / f"data/{part}/a.png", colors[part_labels])
        save_photo(tmp_path / f"data/{part}/a_mask.png", part_labels.astype(np.uint8))
    rows = "".join(f"class {index},{index}\n" for index in range(class_count))
    (classes := tmp_path / "classes.csv").write_text(f"name,value\n{rows}")

    result = gigaseg.train(
        tmp_path / "data", tmp_path / "run", classes=classes, steps=30, settings=TINY
    )

    model = gigaseg.load(result.run)
    assert (len(model.classes), result.recipe.model.output_stride) == (class_count, 4)
    assert (model.predict(colors[labels]) == labels).mean() > 4 / class_count


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require Unicode file names")
def test_run_directory_with_latin_1_name_resumes_predicts_and_initializes(runs, tmp_path):
    data, finished, _ = runs
    run = train_until_interrupted(data, tmp_path / os.fsdecode(b"caf\xe9"))
    gigaseg.train(data, run, **OPTIONS)
    tuned = gigaseg.train(data, tmp_path / "tuned", init=run, **OPTIONS | {"steps": 0}).run
    image = painted(blobs(60, 60))
    expected = gigaseg.load(finished).predict(image)
    for directory in (run, tuned):
        np.testing.assert_array_equal(gigaseg.load(directory).predict(image), expected)
