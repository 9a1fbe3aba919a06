import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import TINY_FLAGS, VALUES, blobs, cli, read_map, save_photo, save_tiff, write_data
from PIL import Image

import gigaseg


def test_check_shows_what_training_sees(data, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "check", data, "--classes", data / "classes.csv", *TINY_FLAGS
    shown = cli(*command)
    assert shown.exit_code == 0
    for part in ("6 pair(s): 4 in train, 2 in val", "3 band(s) of uint8", "green", "Plan: upright"):
        assert part in shown.stdout

    result = json.loads(cli(*command, "--json").stdout)
    masks = np.array([read_map(path) for path in (data / "train/masks").iterdir()])
    assert [row["train"] for row in result["classes"]] == pytest.approx(
        [(masks == v).mean() for v in VALUES]
    )
    assert result["recipe"]["model"] == gigaseg.load(run).spec.network.model_dump()
    assert [part["image"] for part in result["split"]["val"]] == [
        "val/images/0.png",
        "val/images/1.png",
    ]
    with Image.open("gigaseg-check.png") as picture:
        colors = {color for _, color in picture.getcolors(1 << 24)}
    assert {row.rgb for row in gigaseg.load(run).classes} <= colors and len(colors) > 1000


def test_every_problem_is_named_at_once_and_train_names_the_same(data, tmp_path):
    folder = write_data(tmp_path / "data", 8)
    (folder / "images/0.png").write_bytes((folder / "images/0.png").read_bytes()[:9000])
    (folder / "images/1.png").write_bytes(b"")
    save_photo(folder / "masks/2.png", VALUES[blobs(60, 75)])
    save_photo(folder / "masks/3.png", np.uint8([10, 20, 33])[blobs(120, 150)])
    save_photo(folder / "images/4.png", blobs(120, 150).astype(np.uint16))
    save_photo(folder / "labels/5.png", VALUES[blobs(120, 150)])
    result = gigaseg.check(folder, classes=data / "classes.csv")
    causes = (
        "0.png cannot",
        "1.png cannot",
        "2.png is 75x60",
        "3.png holds value 33",
        "4.png has 1",
        "one name",
    )
    assert [sum(cause in problem for problem in result.problems) for cause in causes] == [1] * 6
    for command in (("check", "--out", tmp_path / "a.png"), ("train", "--out", tmp_path / "run")):
        shown = cli(*command, folder, "--classes", data / "classes.csv")
        errors = {line[7:] for line in shown.stderr.splitlines() if line.startswith("Error: ")}
        assert shown.exit_code == 1 and errors == {*result.problems}
    assert not (tmp_path / "run").exists()


def test_the_picture_replaces_no_other_file(tmp_path):
    folder = write_data(tmp_path, 2)
    assert "already exists" in cli("check", folder, "--out", folder / "masks/0.png").stderr
    assert (
        "is an input" in cli("check", folder, "--out", folder / "masks/0.png", "--overwrite").stderr
    )


def empty_raster(path, width, height, bands=1):
    rows = "".join(f'<VRTRasterBand dataType="Byte" band="{n + 1}"/>' for n in range(bands))
    path.write_text(f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{rows}</VRTDataset>')
    return path


@pytest.mark.parametrize(
    ("shape", "limit"),
    [
        ((4_000_001, 9), "4,000,000 px a side"),
        ((2_000_000,) * 2, "2.2 terapixels"),
        ((9, 9, 1025), "limit is 1,024"),
    ],
)
def test_input_past_a_limit_is_refused_before_pytorch_is_even_loaded(run, tmp_path, shape, limit):
    source = empty_raster(tmp_path / "a.vrt", *shape)
    mask = save_photo(tmp_path / "a_mask.png", blobs(9, 9, cell=2))
    script = """
import sys, gigaseg
run, source, mask, out = sys.argv[1:]
for call in (
    lambda: gigaseg.predict(run, source, out),
    lambda: gigaseg.train(source, out, labels=mask),
    lambda: gigaseg.evaluate(run, source, labels=mask),
):
    try:
        call()
    except gigaseg.GigasegError as error:
        print(error)
print(*gigaseg.check(source, labels=mask).problems)
assert "torch" not in sys.modules
"""
    command = [sys.executable, "-c", script, run, source, mask, tmp_path / "out.tif"]
    assert subprocess.check_output(command, text=True).count(limit) == 4


@pytest.mark.parametrize("size", [(1, 1), (100, 700), (801, 275), (1, 200_000)])
def test_any_shape_of_image_is_mapped_whole(run, tmp_path, size):
    source = save_tiff(tmp_path / "a.tif", np.full((*size, 3), 99, np.uint8))
    values = read_map(gigaseg.predict(run, source, tmp_path / "map.tif").maps[0])
    assert values.shape == size and np.isin(values, VALUES).all()
