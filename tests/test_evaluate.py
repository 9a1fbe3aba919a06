import json

import numpy as np
import pytest
from helpers import TINTS, VALUES, blobs, cli, painted, read_map, save_photo, save_tiff, write_data
from PIL import Image
from sklearn.metrics import accuracy_score, jaccard_score

import gigaseg


def test_a_model_and_its_maps_score_alike_and_as_scikit_learn_does(run, data, tmp_path):
    cli("predict", run, data / "val", "--out", tmp_path)
    of_model = json.loads(cli("evaluate", run, data / "val", "--json").stdout)
    assert of_model == json.loads(cli("evaluate", tmp_path, data / "val", "--json").stdout)
    assert set(of_model) == {"miou", "f1", "accuracy", "boundary_iou", "classes", "benchmark"}

    truth = np.ravel([read_map(data / f"val/masks/{n}.png") for n in (0, 1)])
    maps = np.ravel([read_map(tmp_path / f"images/{n}.tif") for n in (0, 1)])
    assert of_model["miou"] == pytest.approx(jaccard_score(truth, maps, average="macro"))
    assert of_model["accuracy"] == pytest.approx(accuracy_score(truth, maps))
    assert [row["name"] for row in of_model["classes"]] == ["red", "green", "blue"]


def test_masks_in_another_spelling_are_matched_by_class_name(run, data, tmp_path):
    for index in (0, 1):
        labels = blobs(120, 150, seed=100 + index)
        save_photo(tmp_path / f"val/{index}.png", painted(labels, 100 + index))
        save_photo(tmp_path / f"val/{index}_mask.png", TINTS[labels].astype(np.uint8))
    classes = tmp_path / "colours.csv"
    classes.write_text("name,r,g,b\nblue,60,60,200\nred,200,60,60\ngreen,60,200,60\n")
    gigaseg.predict(run, tmp_path / "val", tmp_path / "maps")
    expected = gigaseg.evaluate(run, data / "val")
    for subject in (run, tmp_path / "maps"):
        assert gigaseg.evaluate(subject, tmp_path / "val", classes=classes) == expected

    classes.write_text("name,value\nred,1\nmauve,2\n")
    with pytest.raises(gigaseg.GigasegError, match="mauve"):
        gigaseg.evaluate(run, tmp_path / "val", classes=classes)


@pytest.mark.parametrize("kind", ["indices", "colours", "palette"])
def test_another_tools_maps_of_colour_classes(tmp_path, kind):
    labels = blobs(100, 100)
    colours = Image.fromarray(TINTS[labels].astype(np.uint8))
    save_photo(tmp_path / "data/a.png", painted(labels))
    save_photo(tmp_path / "data/a_mask.png", colours)
    classes = tmp_path / "colours.csv"
    classes.write_text("name,r,g,b\nred,200,60,60\ngreen,60,200,60\nblue,60,60,200\n")
    shuffled = Image.fromarray(2 - labels)
    shuffled.putpalette(TINTS[::-1].ravel().tolist())
    prediction = {"indices": labels, "colours": colours, "palette": shuffled}[kind]
    save_photo(tmp_path / "maps/a.png", prediction)
    assert gigaseg.evaluate(tmp_path / "maps", tmp_path / "data", classes=classes).miou == 1


def test_image_nodata_is_not_scored_and_a_gap_in_the_map_is_wrong(tmp_path):
    labels = blobs(100, 100)
    image, prediction = painted(labels), VALUES[labels]
    image[:20], prediction[:40] = 0, 0
    save_tiff(tmp_path / "data/a.tif", image, nodata=0)
    save_tiff(tmp_path / "data/a_mask.tif", VALUES[labels])
    scores = gigaseg.evaluate(
        save_tiff(tmp_path / "a.tif", prediction, nodata=0), tmp_path / "data"
    )
    assert scores.accuracy == 60 / 80
    assert sum(row.pixels for row in scores.classes) == 8000


def test_a_missing_map_is_an_error_and_not_a_better_score(data, tmp_path):
    save_photo(tmp_path / "0.png", read_map(data / "val/masks/0.png"))
    result = cli("evaluate", tmp_path, data / "val")
    assert result.exit_code == 1 and "no map for images/1.png" in result.stderr


def test_maps_beside_another_tools_config_are_still_maps(data, tmp_path):
    for n in (0, 1):
        save_photo(tmp_path / f"{n}.png", read_map(data / f"val/masks/{n}.png"))
    (tmp_path / "config.json").write_text('{"model_type": "unet"}')
    assert gigaseg.evaluate(tmp_path, data / "val").miou == 1


def test_class_names_stay_text(tmp_path):
    write_data(tmp_path / "data", 1)
    classes = tmp_path / "classes.csv"
    classes.write_text("name,value\n[bold]a[/],10\n:smile:,20\nb\x1b[2J,80\n")
    result = cli("evaluate", tmp_path / "data/masks", tmp_path / "data", "--classes", classes)
    assert "[bold]a[/]" in result.stdout and ":smile:" in result.stdout
    assert "\x1b" not in result.stdout and "mIoU 100.0" in result.stdout
