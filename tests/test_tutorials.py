"""The tutorials' commands as they are written, on generated data and with tiny models."""

import csv
import json
import re
import shlex
from pathlib import Path

import miniatures
import numpy as np
import pyogrio.raw
import pytest
import shapely
from helpers import PLACE, TINY, TINY_FLAGS, cli, flags_of, painted, save_tiff
from miniatures import SLIDE_LABELS, save_annotations, save_slide
from rasterio.features import rasterize

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def follow(tutorial, *training):
    text = (DOCS / "tutorials" / tutorial).read_text(encoding="utf-8")
    for line in re.findall(r"^    gigaseg (.+)", text, re.MULTILINE):
        words = shlex.split(re.sub(r"--minutes \d+", "", line))
        result = cli(*words, *training * (words[0] == "train"))
        assert result.exit_code == 0, f"{line}: {result.stderr}"


def test_from_a_geotiff_to_footprints():
    corners = [(400_010 + 40 * x, 4_999_965 - 40 * y) for x, y in np.ndindex(8, 4)]
    roofs = [shapely.box(x, y, x + 24, y + 18) for x, y in corners]
    save_tiff(
        Path("scene.tif"),
        painted(rasterize(roofs, (340, 660), transform=PLACE["transform"])),
        **PLACE,
    )
    done = shapely.box(400_000, 4_999_830, 400_245, 5_000_000)
    for name, shapes in (("buildings.gpkg", roofs[:24]), ("done.gpkg", [done])):
        pyogrio.raw.write(
            name, shapely.to_wkb(shapes), [], [], crs=PLACE["crs"], geometry_type="Polygon"
        )
    follow("geotiff.md", "--steps=50", *TINY_FLAGS)
    found = shapely.from_wkb(pyogrio.raw.read("footprints.gpkg")[2])
    assert len(found) == 32 and np.median(shapely.get_num_coordinates(found)) == 5
    assert (shapely.union_all(found) ^ shapely.union_all(roofs)).area < 0.1 * 32 * 24 * 18
    assert all(
        map(Path.is_file, map(Path, ("view/index.html", "run/report.html", "probabilities.tif")))
    )


def test_from_annotations_to_mapped_slides():
    for folder, name in (("annotated", "a"), ("slides", "b")):
        Path(folder).mkdir()
        save_slide(Path(folder, f"{name}.svs"), microns=0.5)
    save_annotations(Path("annotated/a.geojson"))
    follow("slide.md", "--steps=30", *TINY_FLAGS)
    features = json.loads(Path("shapes/b.geojson").read_text())["features"]
    assert min(f["properties"]["measurements"]["area_um2"] for f in features) > 450
    with Path("areas.csv").open(encoding="utf-8-sig") as file:
        rows = [*csv.DictReader(file)]
    assert [(row["map"], row["unit"]) for row in rows] == [("b.tif", "um2")] * 2
    assert all(float(row["area"]) == int(row["pixels"]) / 4 for row in rows)
    assert (
        (SLIDE_LABELS < 2).sum() <= sum(int(row["pixels"]) for row in rows) < SLIDE_LABELS.size / 2
    )


def test_a_papers_benchmark():
    miniatures.cityscapes(Path("cityscapes"))
    small = TINY | {"model.reach": 2, "model.region": 2, "batch": 2, "micro_batch": 2}
    follow("benchmark.md", "--steps=2", *flags_of(small))
    assert json.loads(Path("run/benchmark.json").read_text())["benchmark"]["name"] == "cityscapes"
    assert len([*Path("submission").glob("berlin*.png")]) == 1
    assert "ffm = false" in Path("no-ffm/recipe.toml").read_text()


def test_every_link_in_the_manual_leads_somewhere():
    for page in (DOCS.parent / "README.md", *DOCS.rglob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.+)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles
                ]
