import json
import sys

import numpy as np
import pytest
from helpers import TINY, cli, read_map
from miniatures import SLIDE_LABELS as LABELS
from miniatures import save_annotations, save_slide

import gigaseg
from gigaseg.raster import slide


def test_a_slide_trains_from_qupath_and_is_mapped_at_the_right_level(tmp_path, monkeypatch):
    path = save_slide(tmp_path / "a.svs", microns=0.5)
    save_annotations(tmp_path / "a.geojson")
    levels, read = set(), slide.Slide._pixels

    def spy(self, window, level):
        levels.update([level] if window.area > 1 else [])
        return read(self, window, level)

    run = gigaseg.train(tmp_path, tmp_path / "run", steps=80, settings=TINY | {"scale": 0.25}).run
    assert gigaseg.load(run).spec.pixel_size == (5e-7, 5e-7)
    monkeypatch.setattr(slide.Slide, "_pixels", spy)
    values = read_map(gigaseg.predict(run, path, tmp_path / "map.tif").maps[0])
    assert levels == {4}
    assert (values == LABELS + 1)[LABELS < 2].mean() > 0.95
    near_tissue = np.zeros(LABELS.shape, bool)
    near_tissue[256:1792, 256:1792] = True
    np.testing.assert_array_equal(values != 255, near_tissue)
    assert b"Aperio" not in (tmp_path / "map.tif").read_bytes()

    gigaseg.predict(
        run, save_slide(tmp_path / "coarse.tif", microns=2), tmp_path / "coarse-map.tif"
    )
    assert levels == {1, 4}


def test_a_missing_extra_gives_the_command_that_installs_it(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openslide", None)
    (tmp_path / "a.ndpi").touch()
    result = cli("predict", run, tmp_path / "a.ndpi", "--out", tmp_path / "map.tif")
    assert result.exit_code == 1 and 'pip install ".[slides]"' in result.stderr


def test_a_damaged_slide_is_named(run, tmp_path):
    (tmp_path / "a.svs").write_bytes(b"II*\0")
    with pytest.raises(gigaseg.GigasegError, match=r"a\.svs cannot be read as a slide"):
        gigaseg.predict(run, tmp_path / "a.svs", tmp_path / "map.tif")


def test_a_slides_map_remembers_its_microns_and_where_qupath_counts_from(
    run, tmp_path, monkeypatch
):
    opened = slide.Slide.__init__

    def with_bounds(self, path):
        opened(self, path)
        self.drawing_origin = 300, 200

    monkeypatch.setattr(slide.Slide, "__init__", with_bounds)
    path, layers = save_slide(tmp_path / "a.svs", 0.5), [tmp_path / f"{n}.geojson" for n in "ab"]
    gigaseg.predict(run, path, tmp_path / "map.tif", polygons=layers[0])
    gigaseg.polygons(tmp_path / "map.tif", layers[1])
    first, second = (json.loads(layer.read_text())["features"] for layer in layers)
    assert [f["geometry"] for f in first] == [f["geometry"] for f in second]
    assert sum(f["properties"]["measurements"]["area_um2"] for f in second) == pytest.approx(
        768**2, 1e-3
    )
    corners = np.vstack([f["geometry"]["coordinates"][0] for f in second])
    assert corners.min(0).tolist() == [256 - 300, 256 - 200]
