"""Existing files survive concurrent jobs, --overwrite, kills and failed renames."""

import errno
import hashlib
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import rasterio.shutil
from helpers import PLACE, TINY_FLAGS, blobs, cli, files_limited_to, painted, read_map, save_tiff

import gigaseg

LABELS = blobs(64, 80)
IMAGE = painted(LABELS)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_tiff(Path("images/a.tif"), IMAGE, **PLACE)
    save_tiff(Path("mask.tif"), LABELS, **PLACE)


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def read_visible_files():
    paths = (path for path in Path().rglob("*") if path.is_file())
    return {p: p.read_bytes() for p in paths if not any(part[0] == "." for part in p.parts)}


class CallbackReporter(gigaseg.Reporter):
    """Calls `callback` once, in the middle of a job."""

    def __init__(self, callback):
        self.callback = callback
        self.results = []

    def progress(self, task, done, status=""):
        if not self.results:
            self.results.append(self.callback())


def intercept_rename(monkeypatch, name, before=None, after=None):
    """Raise `before` or `after` when a file is renamed from or to `name`."""
    replace = os.replace

    def intercept(source, destination):
        is_match = name in (Path(source).name, Path(destination).name)
        if is_match and before:
            raise before
        replace(source, destination)
        if is_match and after:
            raise after

    monkeypatch.setattr(os, "replace", intercept)


@pytest.mark.parametrize(
    ("first_outputs", "second_command"),
    [
        ({"polygons": "all.gpkg"}, "predict RUN images/a.tif --out b.tif --polygons all.gpkg"),
        ({"areas": "all.csv"}, "predict RUN images/a.tif --out b.tif --areas all.csv"),
        ({"polygons": "shapes"}, "predict RUN images --out other --polygons shapes"),
        ({"polygons": "all.gpkg"}, "polygons mask.tif --out all.gpkg"),
        ({"polygons": "shapes"}, "polygons mask.tif --out shapes/a.geojson"),
        ({}, "predict RUN images/a.tif --out maps/a.tif"),
    ],
)
def test_second_job_on_a_shared_output_is_refused(run, first_outputs, second_command):
    arguments = [run if word == "RUN" else word for word in second_command.split()]
    reporter = CallbackReporter(lambda: cli(*arguments, "--overwrite"))

    gigaseg.predict(run, "images", "maps", **first_outputs, reporter=reporter)

    (second,) = reporter.results
    assert second.exit_code == 1 and "Another gigaseg" in second.stderr
    assert "Predicting" not in second.stderr
    assert all(map(os.path.exists, first_outputs.values()))
    assert not [*Path().rglob("*.partial")]


def test_predict_is_refused_while_polygons_writes_one_of_its_layers(run):
    command = "predict", run, "images", "--out", "maps", "--polygons", "shapes"
    reporter = CallbackReporter(lambda: cli(*command))

    gigaseg.polygons("mask.tif", "shapes/a.geojson", reporter=reporter)

    assert "Another gigaseg" in reporter.results[0].stderr


def test_jobs_share_a_directory_for_different_files(run):
    reporter = CallbackReporter(lambda: cli("polygons", "mask.tif", "--out", "maps/b.geojson"))

    gigaseg.predict(run, "images", "maps", polygons="maps", reporter=reporter)

    assert list_names("maps") == ["a.geojson", "a.tif", "b.geojson"]


@pytest.mark.parametrize("name", ["map.tif", "all.gpkg", "all.csv"])
def test_file_created_during_the_job_is_not_replaced(run, name):
    reporter = CallbackReporter(lambda: Path(name).write_text("unrelated"))

    with pytest.raises(gigaseg.GigasegError, match=f"{name} already exists"):
        gigaseg.predict(
            run, "images/a.tif", "map.tif", polygons="all.gpkg", areas="all.csv", reporter=reporter
        )

    assert Path(name).read_text() == "unrelated"


@pytest.mark.parametrize("table", ["ORTHO", "PROJECT", "notes"])
def test_overwrite_refuses_geopackage_with_other_content(table):
    if table == "notes":
        gigaseg.polygons("mask.tif", "PROJECT.gpkg")
        with closing(sqlite3.connect("PROJECT.gpkg")) as database:
            database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE notes (text)")
    else:
        rasterio.shutil.copy("images/a.tif", "PROJECT.gpkg", driver="GPKG", RASTER_TABLE=table)
    expected_files = read_visible_files()

    result = cli("polygons", "mask.tif", "--out", "PROJECT.gpkg", "--overwrite")

    assert result.exit_code == 1 and f"{table}, which would be lost" in result.stderr
    assert read_visible_files() == expected_files


@pytest.mark.parametrize("innermost_source", ["images/a.tif", "vrt://images/a.tif?bands=1,2,3"])
def test_overwrite_refuses_source_of_nested_vrt(run, innermost_source):
    rasterio.shutil.copy("images/a.tif", "template.vrt", driver="VRT")
    template = Path("template.vrt").read_text().replace('ToVRT="1"', 'ToVRT="0"')
    for name, source in (("1.vrt", innermost_source), ("2.xml", "1.vrt"), ("3.vrt", "2.xml")):
        Path(name).write_text(
            template.replace(f"{Path.cwd()}/", "").replace("images/a.tif", source)
        )
    expected_files = read_visible_files()

    result = cli("predict", run, "3.vrt", "--out", "images/a.tif", "--overwrite")

    assert "would replace an input" in result.stderr
    assert read_visible_files() == expected_files


def test_check_does_not_overwrite_the_source_of_a_label_vrt():
    rasterio.shutil.copy("mask.tif", "mask.png", driver="PNG")
    rasterio.shutil.copy("mask.png", "mask.vrt", driver="VRT")

    with pytest.raises(gigaseg.GigasegError, match="is an input"):
        gigaseg.check("images/a.tif", labels="mask.vrt", out="mask.png", overwrite=True)


@pytest.mark.parametrize("name", ["all.gpkg", "all.csv"])
def test_predict_continues_after_kill_following_a_rename(run, monkeypatch, name):
    outputs = {"out": "map.tif", "polygons": "all.gpkg", "areas": "all.csv"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        intercept_rename(patch, name, after=KeyboardInterrupt)
        gigaseg.predict(run, "images/a.tif", **outputs)
    assert Path(name).exists()
    model = gigaseg.load(run)
    model.predictor.runtime.probabilities = None

    result = gigaseg.predict(model, "images/a.tif", **outputs)

    assert result.polygons > 0
    assert {*list_names(".")} == {"images", "mask.tif", *outputs.values()}


def test_marker_of_version_0_1_identifies_a_map_of_a_killed_job(run):
    Path("maps/.gigaseg.partial").mkdir(parents=True)
    status = save_tiff(Path("maps/a.tif"), LABELS).stat()
    key = hashlib.sha256(b"('a.tif',)").hexdigest()[:32]
    marker = [[status.st_size, status.st_mtime_ns], {"model": "0", "input": "0", "settings": "0"}]
    Path(f"maps/.gigaseg.partial/{key}.made").write_text(json.dumps(marker))

    gigaseg.predict(run, "images", "maps")

    assert list_names("maps") == ["a.tif"]
    assert (read_map("maps/a.tif") == gigaseg.load(run).predict(IMAGE)).all()


@pytest.mark.parametrize(
    ("option", "path"),
    [
        ("--polygons", "blocked/b/all.gpkg"),
        ("--polygons", "blocked"),
        ("--areas", "blocked/all.csv"),
        ("--probabilities", "."),
    ],
)
def test_unwritable_output_is_found_before_prediction(run, option, path):
    # Permissions do not stop root, but a file in place of a directory does.
    Path("blocked").touch()
    save_tiff(Path("images/blocked/b.tif"), IMAGE, **PLACE)

    result = cli("predict", run, "images", "--out", "maps", option, path)

    assert result.exit_code == 1 and "could not be written" in result.stderr
    assert "Predicting" not in result.stderr and not Path("maps").exists()


def test_check_prints_its_result_when_the_picture_is_unwritable(data):
    with files_limited_to(100):
        result = cli("check", data, *TINY_FLAGS)

    assert result.exit_code == 0 and "6 pair(s)" in result.stdout
    assert "picture of labels over images could not be written" in result.stdout
    assert "gigaseg-check.png could not be written" in result.stderr


@pytest.mark.parametrize(
    ("command", "open_file", "sidecars"),
    [
        ("predict RUN images/a.tif --out map.tif", "map.tif", ["map.tif.ovr", "map.tif.aux.xml"]),
        (
            "predict RUN images/a.tif --out map.tif",
            "map.tif.ovr",
            ["map.tif.ovr", "map.tif.aux.xml"],
        ),
        ("predict RUN images/a.tif --out map.png", "map.png", ["map.png.aux.xml"]),
        ("polygons mask.tif --out all.gpkg", "all.gpkg", ["all.gpkg-wal", "all.gpkg-shm"]),
        ("view images/a.tif --out view", "index.html", []),
    ],
)
def test_output_open_in_another_program_stays_whole(run, monkeypatch, command, open_file, sidecars):
    arguments = [run if word == "RUN" else word for word in command.split()] + ["--overwrite"]
    assert cli(*arguments).exit_code == 0
    for name in sidecars:
        Path(name).write_text("old")
    # Any reader of a database may rebuild its -shm index.
    index = {Path("all.gpkg-shm"): b""}
    expected_files = read_visible_files()

    with monkeypatch.context() as patch:
        intercept_rename(patch, open_file, before=PermissionError(errno.EACCES, "Access is denied"))
        result = cli(*arguments)

    assert result.exit_code == 1 and "open in another program" in result.stderr
    assert read_visible_files().keys() == expected_files.keys()
    assert read_visible_files() | index == expected_files | index
    assert cli(*arguments).exit_code == 0
    assert b"old" not in read_visible_files().values()
