import json

import numpy as np
import pytest
from helpers import (
    PLACE,
    TINY,
    VALUES,
    Notes,
    blobs,
    cli,
    inspected,
    painted,
    save_photo,
    save_tiff,
    write_data,
)
from rasterio import Affine

import gigaseg
from gigaseg.core.window import Window

GROUND = blobs(900, 900, cell=30)
SCENE = painted(GROUND)


def save_chip(folder, name, window, georeferenced, seed=0):
    """With another seed, it is the same ground on another day."""
    image = painted(GROUND, seed)[window.slices]
    place = PLACE | {
        "transform": PLACE["transform"] @ Affine.translation(window.column, window.row)
    }
    save_tiff(folder / f"images/{name}.tif", image, **(place if georeferenced else {}))
    save_photo(folder / f"masks/{name}.png", VALUES[GROUND[window.slices]])
    return window


def covered(scenes, windows):
    ground = np.zeros(GROUND.shape, bool)
    for scene in scenes:
        corner = windows[scene.name.stem]
        ground[scene.area.moved(corner.row, corner.column).slices] = True
    return ground


def test_train_and_val_folders_are_the_split_and_test_is_left_out(tmp_path):
    for seed, (part, count) in enumerate((("train", 3), ("val", 2), ("test", 1))):
        write_data(tmp_path / part, count, seed=10 * seed)
    split = inspected(tmp_path, reporter=(notes := Notes())).split
    assert [scene.name.parts[0] for scene in split.train] == ["train"] * 3
    assert [scene.name.parts[0] for scene in split.val] == ["val"] * 2
    assert "leak" not in notes.text


@pytest.mark.parametrize("count", [1, 4, 10])
def test_about_a_fifth_is_held_out_and_never_trained_on(tmp_path, count):
    split = inspected(write_data(tmp_path, count)).split
    held, trained = (sum(scene.area.area for scene in part) for part in (split.val, split.train))
    assert held + trained == count * 120 * 150 and 0.15 < held / (held + trained) < 0.26
    assert all(s.area == s.image.extent for s in split.val) == (count == 10)
    for val in split.val:
        assert not any(s.area.clipped_to(val.area).area for s in split.train if s.name == val.name)


@pytest.mark.parametrize("kind", ["chips", "georeferenced chips", "dates"])
def test_overlapping_images_are_held_out_by_ground(tmp_path, kind):
    windows = [Window(y, x, 300, 300) for y in range(0, 601, 200) for x in range(0, 601, 200)]
    windows = [Window(0, 0, 900, 900)] * 6 if kind == "dates" else windows
    chips = {
        str(n): save_chip(tmp_path, n, window, kind != "chips", seed=n * (kind != "chips"))
        for n, window in enumerate(windows)
    }
    train, val = (covered(part, chips) for part in inspected(tmp_path).split[:2])
    assert not (train & val).any()
    assert 0.1 < val.mean() < 0.3 and train.mean() > 0.68


def test_a_class_in_one_corner_reaches_both_train_and_val(tmp_path):
    labels = blobs(1500, 1500, classes=2, cell=50)
    labels[40:60, 1400:1420] = labels[200:220, 1300:1320] = 2
    save_photo(tmp_path / "a.png", painted(labels))
    save_photo(tmp_path / "a_mask.png", labels)
    for part in inspected(tmp_path).split[:2]:
        assert {n for scene in part for n in np.unique(scene.labels(scene.area))} == {0, 1, 2}


@pytest.mark.parametrize(
    ("window", "georeferenced"),
    [
        (Window(0, 0, 300, 300), False),
        (Window(130, 170, 300, 300), False),
        (Window(130, 170, 300, 300), True),
    ],
    ids=["copy", "shared pixels", "shared ground"],
)
def test_a_leak_is_named_and_kept_out_of_training(tmp_path, window, georeferenced):
    chips = {
        "near": save_chip(tmp_path / "train", "near", Window(0, 0, 300, 300), georeferenced),
        "far": save_chip(tmp_path / "train", "far", Window(430, 0, 400, 900), georeferenced),
        "held": save_chip(tmp_path / "val", "held", window, georeferenced, seed=int(georeferenced)),
    }
    split = inspected(tmp_path, reporter=(notes := Notes())).split
    leak = next(line for line in notes.text.splitlines() if "leak" in line)
    assert "held.tif" in leak and "near.tif" in leak and "far.tif" not in leak
    train, val = (covered(part, chips) for part in split[:2])
    assert not (train & val).any() and (train | val)[:300, :300].all()


def test_a_shared_logo_is_no_leak(tmp_path):
    for seed, part in enumerate(("train", "val")):
        image = painted(labels := blobs(300, 300, seed=seed), seed)
        image[:100, :100] = SCENE[:100, :100]
        save_photo(tmp_path / part / "a.png", image)
        save_photo(tmp_path / part / "a_mask.png", labels)
    inspected(tmp_path, reporter=(notes := Notes()))
    assert "leak" not in notes.text


def test_validating_on_the_training_images_is_refused(tmp_path):
    with pytest.raises(gigaseg.GigasegError, match="both trained on and validated on"):
        inspected(write_data(tmp_path, 2), tmp_path)


def test_the_split_is_saved_and_serves_evaluate_and_another_run(tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    save_chip(data, "a", Window(0, 0, 900, 900), georeferenced=True)
    result = gigaseg.train(data, run, steps=30, settings=TINY)
    saved = json.loads((run / "split.json").read_text())
    held = sum(part["window"][2] * part["window"][3] for part in saved["val"])

    scores = json.loads(cli("evaluate", run, data, "--split=val", "--json").stdout)
    assert scores["miou"] == result.scores.miou
    gigaseg.predict(run, data, tmp_path / "maps")
    of_maps = gigaseg.evaluate(tmp_path / "maps", data, splits=run / "split.json")
    assert sum(row.pixels for row in of_maps.classes) == held
    gigaseg.train(data, tmp_path / "again", splits=run / "split.json", steps=1, settings=TINY)
    assert json.loads((tmp_path / "again/split.json").read_text()) == saved


def test_scribbles_train_and_a_class_absent_from_val_is_left_out(tmp_path):
    for part, classes in (("train", 3), ("val", 2)):
        labels = blobs(300, 300, classes, seed=classes, cell=30)
        scribbles = np.full_like(labels, 255)
        scribbles[15::60, 5:-5] = labels[15::60, 5:-5]
        save_photo(tmp_path / part / "a.png", painted(labels, classes))
        save_photo(tmp_path / part / "a_mask.png", scribbles)
    result = gigaseg.train(
        tmp_path, tmp_path / "run", steps=80, settings=TINY, reporter=(notes := Notes())
    )
    assert "No val pixel is 2, so it is left out of the mean" in notes.text
    assert result.scores.miou == np.mean([row.iou for row in result.scores.classes[:2]]) > 0.8
