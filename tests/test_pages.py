"""The viewer and the report, as files and in a browser."""

import io
import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from helpers import (
    PLACE,
    TINY,
    TINY_FLAGS,
    VALUES,
    blobs,
    cli,
    painted,
    renamed,
    save_photo,
    save_tiff,
)
from PIL import Image
from sklearn.metrics import confusion_matrix
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gigaseg

NAMES = [
    "<script>",
    "</script><img src=//a.invalid/x onerror=document.title='ran'>",
    "{{ 7*7 }} & co",
]
TRUTH = blobs(1100, 4300, cell=300)
TRUTH[300:600, 300:900] = np.repeat([0, 2], 300)
IMAGE = painted(np.roll(TRUTH, 100, 1))


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )


@contextmanager
def opened(browser, path):
    """Any error in the console, and any request that is not for a file, fails the test."""
    page, problems = browser.new_page(viewport={"width": 1200, "height": 700}), []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
    page.goto(path.as_uri())
    yield page
    assert page.title() != "ran" and not problems
    page.close()


def seen(page):
    """The middle of the map, once it has come to rest."""
    page.wait_for_timeout(450)
    page.wait_for_load_state("networkidle")
    picture = Image.open(io.BytesIO(page.locator("#map").screenshot())).convert("RGB")
    return np.asarray(picture)[320:380, 410:470].astype(int)


@pytest.fixture(scope="module")
def viewer(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    pixels = IMAGE.copy()
    pixels[:, 2048:4096] = 0
    image = save_tiff(folder / "<b>.tif", pixels, nodata=0, **PLACE)
    truth = save_tiff(folder / "truth.tif", VALUES[TRUTH], **PLACE)
    gigaseg.predict(renamed(run, folder / "model", NAMES), image, folder / "map.tif")
    result = cli(
        "view",
        image,
        "--prediction",
        folder / "map.tif",
        "--truth",
        truth,
        "--out",
        folder / "v #1",
    )
    assert result.exit_code == 0 and "index.html" in result.stdout, result.stderr
    return folder


def test_the_tiles_hold_the_image_and_the_labels_at_every_level(viewer):
    def tile(name):
        return np.asarray(Image.open(viewer / "v #1/gigaseg-tiles" / name)).astype(int)

    np.testing.assert_array_equal(tile("truth/0/1/2.png"), TRUTH[512:1024, 1024:1536])
    np.testing.assert_array_equal(tile("truth/4/0/0.png")[:69, :128], TRUTH[::16, :2048:16])
    wrong = tile("errors/0/1/2.png") == 0
    np.testing.assert_array_equal(wrong, tile("truth/0/1/2.png") != tile("prediction/0/1/2.png"))
    assert 0.05 < wrong.mean() < 0.5
    small = np.asarray(Image.fromarray(IMAGE[:1024, :2048]).reduce(8))
    assert np.abs(tile("image/3/0/0.jpg")[:128, :256] - small).mean() < 4
    assert not (viewer / "v #1/gigaseg-tiles/image/0/0/5.jpg").exists(), "it is all nodata"


def test_the_viewer_zooms_toggles_and_scores(browser, viewer):
    with opened(browser, viewer / "v #1/index.html") as page:
        assert page.locator("#legend bdi").all_inner_texts() == NAMES
        assert page.locator("h1").inner_text() == "<b>.tif"
        scores = gigaseg.evaluate(
            viewer / "map.tif", viewer / "<b>.tif", labels=viewer / "truth.tif"
        )
        assert page.locator("#miou").inner_text() == f"{100 * scores.miou:.1f}"

        before = page.evaluate("map.getZoom()")
        page.mouse.move(760, 350)
        page.mouse.wheel(0, -300)
        seen(page)
        assert page.evaluate("map.getZoom()") > before + 1
        page.evaluate("void map.setView([-450, 640], 1, {animate: false})")
        colors = [row.rgb for row in gigaseg.load(viewer / "model").classes]
        truth, shown = TRUTH[450, 640], np.roll(TRUTH, 100, 1)[450, 640]
        assert truth != shown

        page.fill("#opacity-prediction", "1")
        assert (seen(page) == colors[shown]).all()
        page.keyboard.press("p")
        assert np.abs(seen(page).mean((0, 1)) - IMAGE[435:465, 625:655].mean((0, 1))).max() < 3
        page.fill("#opacity-truth", "1")
        assert (seen(page) == colors[truth]).all()
        page.check("#show-errors")
        assert (seen(page)[..., 0] > 200).all() and (seen(page) != colors[truth]).any()


def test_an_image_alone_and_one_of_many_deep_bands_are_shown(browser, tmp_path):
    deep = np.dstack([painted(np.repeat([[0, 2, 1]] * 300, 130, 1))] * 2).astype(np.uint16) * 40
    result = gigaseg.view(save_tiff(tmp_path / "a.tif", deep), tmp_path / "v", bands="3,2,1")
    with opened(browser, result.page) as page:
        assert seen(page).mean((0, 1)).argmax() == 0, "blue is shown as red"


def test_the_viewer_replaces_only_its_own_files(tmp_path):
    photo = save_photo(tmp_path / "a.png", IMAGE[:600, :600])
    arguments = "view", photo, "--out", tmp_path
    assert cli(*arguments).exit_code == 0 and "--overwrite" in cli(*arguments).stderr
    save_photo(photo, IMAGE[:100, :100])
    assert cli(*arguments, "--overwrite").exit_code == 0
    assert len([*tmp_path.rglob("*.jpg")]) == 1 and len([*tmp_path.iterdir()]) == 3
    (tmp_path / "index.html").write_text("mine")
    assert cli(*arguments, "--overwrite").exit_code == 1
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.fixture(scope="module")
def reported(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported")
    rows = "".join(f'"{name}",{value}\n' for name, value in zip(NAMES, VALUES, strict=True))
    (folder / "classes.csv").write_text(f"name,value\n{rows}")
    result = cli(
        "train", data / "train", "--val", data / "val", "--classes", folder / "classes.csv",
        "--steps=20", "--tensorboard", "--out", folder / "run", *TINY_FLAGS,
    )  # fmt: skip
    assert result.exit_code == 0 and "report.html" in result.stdout, result.stderr
    return folder / "run"


def test_the_report_shows_the_kept_models_scores_and_mistakes(browser, data, reported):
    model, files = (
        gigaseg.load(reported),
        [data / f"val/{part}/{n}.png" for part in ("images", "masks") for n in (0, 1)],
    )
    found = [model.predict(np.asarray(Image.open(path))) for path in files[:2]]
    truth = [np.asarray(Image.open(path)) for path in files[2:]]
    wanted = confusion_matrix(np.ravel(truth), np.ravel(found))
    with opened(browser, reported / "report.html") as page:
        assert page.locator("#scores bdi").all_inner_texts() == NAMES
        cells = page.locator("#confusion td").evaluate_all("cells => cells.map(c => c.title)")
        assert cells == [f"{count:,} px" for count in wanted.ravel()]
        assert page.locator("svg polyline").count() == 2
        worst = max((one != other).mean() for one, other in zip(found, truth, strict=True))
        assert f"{worst:.1%} wrong" in page.locator("figcaption").first.inner_text()
        assert page.locator("#tokens").evaluate("image => image.naturalWidth") > 500
        before = page.locator("figure").first.screenshot()
        page.check("#plain")
        assert page.locator("figure").first.screenshot() != before


def test_tensorboard_gets_the_log(reported):
    events = EventAccumulator(str(reported / "tensorboard")).Reload()
    log = [json.loads(line) for line in (reported / "log.jsonl").read_text().splitlines()]
    wanted = [(entry["step"], entry["miou"]) for entry in log if "miou" in entry]
    np.testing.assert_allclose(
        [(e.step, e.value) for e in events.Scalars("val/miou")], wanted, 1e-6
    )
    assert len(events.Scalars("train/loss")) == len(log)


def test_results_show_in_a_notebook_with_names_as_text(browser, data, reported, tmp_path):
    classes = reported.parent / "classes.csv"
    results = {
        "check": gigaseg.check(data, classes=classes, out=tmp_path / "check.png"),
        "predict": gigaseg.predict(reported, data / "val/images", tmp_path / "maps"),
        "evaluate": gigaseg.evaluate(reported, data / "val"),
        "train": gigaseg.train(data, tmp_path / "run", classes=classes, steps=1, settings=TINY),
    }
    html = "".join(f'<div id="{name}">{one._repr_html_()}</div>' for name, one in results.items())
    (tmp_path / "cells.html").write_text(f'<meta charset="utf-8">{html}', encoding="utf-8")
    with opened(browser, tmp_path / "cells.html") as page:
        for name in ("check", "predict", "evaluate"):
            assert page.locator(f"#{name} td:first-child").all_inner_texts()[:3] == NAMES
        assert page.locator("#predict img").count() == 2 and page.locator("#check img").count() == 1
        assert page.frame_locator("#train iframe").locator("#scores bdi").all_inner_texts() == NAMES
