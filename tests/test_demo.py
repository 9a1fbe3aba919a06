from importlib import import_module

import numpy as np
import rasterio
from helpers import cli
from PIL import Image

from gigaseg.report.generated_scene import generate_scene


def skip_compiling(*arguments):
    """It takes half a minute, and test_compiled.py covers it."""


def test_the_demo_trains_maps_scores_and_draws(tmp_path, monkeypatch):
    for name, side in (("TRAIN_SIDE", 512), ("VAL_SIDE", 256), ("MAPPED_SIDE", 700)):
        monkeypatch.setattr(import_module("gigaseg.api.demo"), name, side)
    monkeypatch.setattr(
        import_module("gigaseg.training.compiling"), "compile_model", skip_compiling
    )
    result = cli("demo", "--out", tmp_path, "--minutes", 0.02)
    assert result.exit_code == 0
    assert "generated" in result.stderr and "mIoU" in result.stdout
    report, viewer = result.stdout.splitlines()[-2:]
    for line, page in ((report, "run/report.html"), (viewer, "view/index.html")):
        assert str(tmp_path / page) in line and (tmp_path / page).is_file()
    with rasterio.open(tmp_path / "map.tif") as dataset:
        assert dataset.shape == (700, 700) and dataset.crs.is_projected
    with Image.open(tmp_path / "result.png") as picture:
        assert picture.width > 2 * picture.height


def test_the_demo_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "classes.csv").write_text("mine")
    assert cli("demo", "--out", tmp_path).exit_code == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_generated_scene_has_every_class():
    assert np.unique(generate_scene(1024, seed=2)[1]).tolist() == [1, 2, 3, 4, 5]
