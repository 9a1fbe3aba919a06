import json

import numpy as np
import pytest
import torch
from helpers import (
    TINY,
    TINY_FLAGS,
    TINY_SWIN,
    VALUES,
    Interrupt,
    Notes,
    blobs,
    cli,
    files_limited_to,
    kill_when,
    painted,
    read_map,
    save_photo,
    save_tiff,
    write_data,
)

import gigaseg
from gigaseg.core.classes import IGNORE
from gigaseg.core.outputs import workspace
from gigaseg.data import inspection
from gigaseg.training import crops, loop

IMAGE = painted(blobs(200, 18_000, cell=9))


def counting(run):
    model, calls = gigaseg.load(run), []
    labels = model.predictor.runtime.labels
    model.predictor.runtime.labels = lambda *given: calls.append(1) or labels(*given)
    return model, calls


@pytest.fixture(scope="module")
def strip(run, tmp_path_factory):
    """A raster of 16 blocks, and its map from an unbroken run."""
    source = save_tiff(tmp_path_factory.mktemp("strip") / "in.tif", IMAGE, tiled=True)
    return source, read_map(gigaseg.predict(run, source, source.with_name("map.tif")).maps[0])


def test_predict_is_killed_twice_and_ends_in_the_same_pixels(run, strip, tmp_path):
    def blocks():
        return [*tmp_path.glob(".map.tif.partial/*/0/*")]

    for count in (3, 8):
        kill_when(
            lambda count=count: len(blocks()) >= count,
            "predict",
            run,
            strip[0],
            "--out",
            tmp_path / "map.tif",
        )
        assert not (tmp_path / "map.tif").exists()
    torn = blocks()[0]
    torn.write_bytes(torn.read_bytes()[:-9])
    model, calls = counting(run)
    gigaseg.predict(model, strip[0], tmp_path / "map.tif")
    np.testing.assert_array_equal(read_map(tmp_path / "map.tif"), strip[1])
    assert len(calls) <= 16 - 8 + 3 and [path.name for path in tmp_path.iterdir()] == ["map.tif"]


def test_predict_survives_a_full_disk(run, strip, tmp_path):
    model, calls = counting(run)
    with files_limited_to(60_000), pytest.raises(gigaseg.GigasegError, match="disk has room"):
        gigaseg.predict(model, strip[0], tmp_path / "map.tif")
    assert not (tmp_path / "map.tif").exists() and calls
    gigaseg.predict(model, strip[0], tmp_path / "map.tif")
    np.testing.assert_array_equal(read_map(tmp_path / "map.tif"), strip[1])
    assert len(calls) == 16


@pytest.mark.parametrize("change", ["model", "input", "settings"])
def test_a_change_is_noticed_and_results_are_never_mixed(run, data, tmp_path, change):
    for name in "ab":
        save_tiff(tmp_path / f"in/{name}.tif", IMAGE[:, :4000], tiled=True)
    with pytest.raises(KeyboardInterrupt):
        gigaseg.predict(run, tmp_path / "in", tmp_path / "maps", reporter=Interrupt("Mapping", 0.7))
    assert [path.name for path in (tmp_path / "maps").glob("*.tif")] == ["a.tif"]
    if change == "model":
        run = gigaseg.train(data, tmp_path / "run", steps=2, settings=TINY).run
    for name in "ab" * (change == "input"):
        save_tiff(tmp_path / f"in/{name}.tif", IMAGE[::-1, :4000], tiled=True)
    flip = change == "settings"
    gigaseg.predict(run, tmp_path / "in", tmp_path / "maps", flip=flip, reporter=(notes := Notes()))
    gigaseg.predict(run, tmp_path / "in/a.tif", tmp_path / "fresh.tif", flip=flip)
    assert f"afresh: the {change}" in notes.text
    for name in "ab":
        np.testing.assert_array_equal(
            read_map(tmp_path / f"maps/{name}.tif"), read_map(tmp_path / "fresh.tif")
        )


def test_a_folder_goes_on_after_its_finished_maps(run, tmp_path):
    folder, maps = write_data(tmp_path / "in", 4), tmp_path / "maps"
    model, calls = counting(run)
    with pytest.raises(KeyboardInterrupt):
        gigaseg.predict(model, folder, maps, reporter=Interrupt("Mapping", 0.5))
    (folder / "images/0.png.aux.xml").write_text("<PAMDataset/>")
    assert len(gigaseg.predict(model, folder, maps).maps) == len(calls) == 4
    assert len(gigaseg.predict(model, folder, maps).kept_maps) == len(calls) == 4


def records(run):
    log = [
        json.loads(line) | {"seconds": 0} for line in (run / "log.jsonl").read_text().splitlines()
    ]
    timed = "log.jsonl", "report.html"
    return log, {p.name: p.name in timed or p.read_bytes() for p in run.iterdir()}


def test_train_is_killed_twice_and_ends_in_the_same_weights(tmp_path):
    command = (
        "train",
        write_data(tmp_path / "data", 2),
        "--steps=80",
        "--device=cpu",
        *TINY_FLAGS,
        "--out",
    )
    assert cli(*command, tmp_path / "whole").exit_code == 0
    log = tmp_path / "cut/unfinished/log.jsonl"
    for step in (30, 60):
        kill_when(
            lambda step=step: log.exists() and f'"step": {step}' in log.read_text(),
            *command,
            tmp_path / "cut",
        )
    assert "Continuing" in cli(*command, tmp_path / "cut").stderr
    assert records(tmp_path / "cut") == records(tmp_path / "whole")


@pytest.mark.parametrize(
    ("model", "settings"),
    [("bpt", TINY), ("graph-segmenter", TINY_SWIN | {"batch": 2, "model.dropout": 0.1})],
)
def test_training_goes_on_from_any_step_without_reading_the_data_through(
    data, tmp_path, monkeypatch, model, settings
):
    options = {"model": model, "steps": 14, "settings": settings, "device": "cpu"}
    gigaseg.train(data, tmp_path / "whole", **options)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", 1e9)
    for at in (0.1, 0.6, 0.9, 1):
        with pytest.raises(KeyboardInterrupt):
            gigaseg.train(data, tmp_path / "cut", **options, reporter=Interrupt("Training", at))
        monkeypatch.setattr(inspection, "Census", None)
    gigaseg.train(data, tmp_path / "cut", **options)
    assert records(tmp_path / "cut") == records(tmp_path / "whole")


def test_training_survives_a_full_disk(data, tmp_path):
    options = {"steps": 8, "settings": TINY, "device": "cpu"}
    gigaseg.train(data, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        gigaseg.train(data, tmp_path / "cut", **options, reporter=Interrupt("Training", 0.5))
    with files_limited_to(50_000), pytest.raises(gigaseg.GigasegError, match="disk has room"):
        gigaseg.train(data, tmp_path / "cut", **options)
    gigaseg.train(data, tmp_path / "cut", **options)
    assert records(tmp_path / "cut") == records(tmp_path / "whole")


def test_changed_data_is_noticed_before_training_goes_on(tmp_path):
    data = write_data(tmp_path / "data", 2)
    with pytest.raises(KeyboardInterrupt):
        gigaseg.train(
            data, tmp_path / "run", steps=8, settings=TINY, reporter=Interrupt("Training", 0.5)
        )
    save_photo(data / "masks/1.png", VALUES[blobs(120, 150, seed=9)])
    with pytest.raises(gigaseg.GigasegError, match="the data changed"):
        gigaseg.train(data, tmp_path / "run", steps=8, settings=TINY)
    gigaseg.train(data, tmp_path / "run", steps=8, settings=TINY, overwrite=True)


def test_a_run_is_refused_where_another_writes_or_an_input_lies(data, tmp_path):
    with workspace(tmp_path / "unfinished"):
        assert "Another gigaseg" in cli("train", data, "--out", tmp_path, *TINY_FLAGS).stderr
    assert "is an input" in cli("train", data, "--out", data, *TINY_FLAGS).stderr


@pytest.mark.parametrize(
    ("model", "settings"), [("bpt", TINY), ("graph-segmenter", TINY_SWIN | {"model.car": True})]
)
def test_a_batch_of_one_and_a_wholly_ignored_batch_train(
    data, tmp_path, monkeypatch, model, settings
):
    read = crops.Crops.read

    def ignore_odd_steps(self, step, index, grown):
        crop = read(self, step, index)
        return crop._replace(labels=crop.labels | IGNORE * (step % 2))

    monkeypatch.setattr(crops.Crops, "read", ignore_odd_steps)
    assert (
        gigaseg.train(data, tmp_path, model=model, steps=6, settings=settings | {"batch": 1}).steps
        == 6
    )
    assert all(p.isfinite().all() for p in gigaseg.load(tmp_path).network.parameters())


def test_weights_that_turn_nan_stop_the_run_and_the_last_good_model_stays(
    data, tmp_path, monkeypatch
):
    def poison(optimiser, recipe, done):
        for group in optimiser.param_groups:
            group["lr"] = 0.02 if done < 0.6 else torch.nan

    monkeypatch.setattr(loop, "set_learning_rate", poison)
    with pytest.raises(gigaseg.GigasegError, match="weights became infinite or NaN at step 6"):
        gigaseg.train(data, tmp_path, steps=8, settings=TINY)
    assert all(
        p.isfinite().all() for p in gigaseg.load(tmp_path / "unfinished").network.parameters()
    )
