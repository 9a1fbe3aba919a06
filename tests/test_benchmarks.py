"""The papers' recipes, readers and scoring rules, on miniatures of the downloads."""

import json
from pathlib import Path

import miniatures
import numpy as np
import pytest
from helpers import TINY, TINY_SWIN, cli, flags_of, read_map, save_photo
from PIL import Image
from sklearn.metrics import jaccard_score

import gigaseg
from gigaseg.core.choices import gather, resolve, shipped_recipes
from gigaseg.core.recipe import Recipe
from gigaseg.core.reporter import SILENT
from gigaseg.data.benchmarks.download import Download

RECIPES = [name for name in shipped_recipes() if name != "bpt-imagenet"]
MEAN_OVER = {"deepglobe": range(1, 7), "inria": [1]}
SMALL_RUN = {"crop": 64, "batch": 3, "learning_rate": 0.01}
SMALL_GRAPH = TINY_SWIN | SMALL_RUN | {"base_size": [128, 64], "model.depths": [1, 1, 1, 1]}


def run_cli(*arguments):
    result = cli(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_there_is_a_recipe_for_each_of_the_eight_pairs():
    assert len(RECIPES) == 8
    swin = resolve(gather(None, "graph-segmenter-cityscapes", None, {}), Recipe)
    assert (swin.model.width, swin.crop_size, round(swin.warmup * swin.steps)) == (
        192,
        (512, 1024),
        1500,
    )
    baseline = resolve(gather("swin-upernet-t", "graph-segmenter-cityscapes", None, {}), Recipe)
    assert (baseline.model.width, baseline.model.gr, baseline.learning_rate) == (96, False, 6e-5)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_trains_predicts_and_scores_by_its_rule(recipe, tmp_path):
    name = recipe.removeprefix("bpt-").removeprefix("graph-segmenter-")
    data, run, maps = tmp_path / "data", tmp_path / "run", tmp_path / "maps"
    truth = getattr(miniatures, name.replace("-", "_"))(data)
    lists = ["--splits", data / "lists"] if (data / "lists").exists() else []
    small = TINY | SMALL_RUN | {"crop": 72, "model.reach": 4} if "bpt" in recipe else SMALL_GRAPH
    small = small | ({"crop_width": 96} if recipe == "graph-segmenter-cityscapes" else {})
    printed = run_cli(
        "train", data, "--recipe", recipe, "--steps=5", "--out", run, *lists, *flags_of(small)
    )
    assert f"Split of {name}" in printed and "Rule: " in printed

    options = ["--benchmark", name, *lists]
    run_cli("predict", run, data, "--out", maps, *options)
    scores = json.loads(run_cli("evaluate", maps, data, "--json", *options))
    assert scores == json.loads((run / "benchmark.json").read_text())

    found = {path.stem: read_map(path) for path in maps.iterdir()}
    assert found.keys() == truth.keys() or (name == "isic" and len(found) == 1)
    values = [row.value for row in gigaseg.load(run).classes]
    predicted = np.searchsorted(values, np.stack(list(found.values())))
    true = np.stack([truth[stem] for stem in found])
    true, predicted = true[true != 255], predicted[true != 255]
    expected = jaccard_score(true, predicted, labels=MEAN_OVER.get(name), average="macro")
    assert scores["miou"] == pytest.approx(expected)
    assert [row["pixels"] for row in scores["classes"]] == np.bincount(
        true, minlength=len(values)
    ).tolist()

    if name in ("cityscapes", "ade20k"):
        run_cli("predict", run, data, "--out", tmp_path / "submission", "--submission", *options)
        (path,) = (tmp_path / "submission").iterdir()
        assert path.name in ("berlin_000004_000019_leftImg8bit.png", "ADE_test_00000001.png")
        picture = Image.open(path)
        assert (picture.mode, picture.size) == ("L", miniatures.SIZE[::-1])
        allowed = miniatures.CITYSCAPES_IDS if name == "cityscapes" else range(1, 151)
        assert np.isin(picture, allowed).all()


def test_cityscapes_scores_agree_with_its_own_scripts(tmp_path, monkeypatch):
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official

    miniatures.cityscapes(tmp_path / "data")
    truths, maps = sorted(tmp_path.glob("data/gtFine/val/*/*labelIds.png")), []
    for seed, path in enumerate(truths):
        ids, random = np.array(Image.open(path)), np.random.default_rng(seed)
        wrong = random.random(ids.shape) < 0.4
        ids[wrong] = random.integers(34, size=wrong.sum())
        maps.append(
            save_photo(tmp_path / "maps" / path.name.replace("gtFine_labelIds", "leftImg8bit"), ids)
        )
    monkeypatch.setattr(official, "CSUPPORT", False)
    for key, value in {"evalInstLevelScore": False, "quiet": True, "JSONOutput": False}.items():
        monkeypatch.setattr(official.args, key, value)
    monkeypatch.setattr(official.args, "exportFile", str(tmp_path / "official.json"))
    expected = official.evaluateImgLists([*map(str, maps)], [*map(str, truths)], official.args)

    scores = gigaseg.evaluate(tmp_path / "maps", tmp_path / "data", benchmark="cityscapes")
    assert "train" in scores.absent
    assert scores.miou == pytest.approx(expected["averageScoreClasses"])
    assert scores.benchmark.others["category mIoU"] == pytest.approx(
        expected["averageScoreCategories"]
    )
    for row in scores.classes:
        assert row.iou == pytest.approx(expected["classScores"][row.name])


def noisy_maps(folder, truth, values):
    predicted = {}
    for name, labels in truth.items():
        predicted[name] = np.where(np.eye(*labels.shape, dtype=bool).cumsum(1), labels, 1) % len(
            values
        )
        save_photo(folder / f"{name}.png", np.uint8(values)[predicted[name]])
    true, found = (np.stack(list(side.values())).ravel() for side in (truth, predicted))
    return true[true != 255], found[true != 255]


def test_the_other_figures_of_each_rule(tmp_path):
    def scored(name, values):
        data, maps = tmp_path / name, tmp_path / f"{name} maps"
        true, found = noisy_maps(maps, getattr(miniatures, name)(data), values)
        lists = data / "lists" if (data / "lists").exists() else None
        (figure,) = gigaseg.evaluate(
            maps, data, benchmark=name, splits=lists
        ).benchmark.others.values()
        return true, found, pytest.approx(figure)

    true, found, figure = scored("deepglobe", range(7))
    assert (
        jaccard_score(true[true > 0], found[true > 0], labels=range(1, 7), average="macro")
        == figure
    )
    true, found, figure = scored("inria", [0, 1])
    assert jaccard_score(true, found, average="macro") == figure
    true, found, figure = scored("crag", [0, 255])
    assert jaccard_score(true, found) == figure
    true, found, figure = scored("ade20k", range(1, 151))
    assert ((true == found).mean() + jaccard_score(true, found, average="macro")) / 2 == figure


@pytest.mark.parametrize("as_png", [False, True])
def test_both_forms_of_pascal_context_with_and_without_background(tmp_path, as_png):
    truth = miniatures.pascal_context(tmp_path, as_png)
    for name, less in (("pascal-context", 0), ("pascal-context-59", 1)):
        scenes = Download(name, tmp_path, None, SILENT).scenes("val")
        assert scenes[0].classes.names[37 - less] == "person" and len(scenes) == 2
        for scene in scenes:
            np.testing.assert_array_equal(
                scene.labels(scene.area), truth[scene.name.stem] - np.uint8(less)
            )


def test_splits_without_lists(tmp_path):
    miniatures.inria(tmp_path / "inria")
    inria = Download("inria", tmp_path / "inria/AerialImageDataset/train", None, SILENT)
    assert [path.stem for path in inria.images(inria.reported)] == ["austin1", "vienna5"]

    for index in range(2594):
        for name in (f"Input/ISIC_{index:07}.jpg", f"Truth/ISIC_{index:07}_segmentation.png"):
            (tmp_path / "isic" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "isic" / name).touch()
    isic = Download("isic", tmp_path / "isic", None, SILENT)
    sizes = [len(isic.images(split)) for split in ("train", "val", "test")]
    assert sizes == [2075, 260, 259]
    assert len({path for part in isic.parts.values() for path in part.images}) == 2594


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--benchmark=coco"], "Choose from deepglobe"),
        (["--benchmark=inria"], "Expected train/images"),
        (["--benchmark=cityscapes", "--split=test"], "labels are not public"),
        (["--benchmark=cityscapes", "--split=dev"], "splits with images: train, val, test"),
        (["--benchmark=cityscapes"], "trained with --benchmark cityscapes"),
    ],
)
def test_a_wrong_request_gets_one_message(run, tmp_path, flags, cause):
    miniatures.cityscapes(tmp_path)
    result = cli("evaluate", run, tmp_path, *flags)
    assert result.exit_code == 1 and cause in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "0\n1\n",
        "\ufeff0.png\r\n1.PNG\r\n\r\n",
        ' images/0.jpg \n"images\\1.png"',
        "0_sat.tif\r1_mask.png",
    ],
)
def test_split_lists_as_people_write_them(run, data, tmp_path, text):
    (tmp_path / "Val.txt").write_bytes(text.encode())
    listed = gigaseg.evaluate(run, data / "train", splits=tmp_path)
    assert sum(row.pixels for row in listed.classes) == 2 * 120 * 150


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({"train": ["train/0", "train/1"], "val": ["train/1"]}, "both train and score on"),
        ({"train": ["0"]}, "Give more of its path"),
        ({"val": ["val/0"]}, "no image of the split 'train'"),
        ({}, "holds no split list"),
    ],
)
def test_unfit_split_lists(data, tmp_path, lists, cause):
    miniatures.write_lists(tmp_path, **lists)
    assert cause in cli("train", data, "--splits", tmp_path, "--out", tmp_path / "run").stderr


@pytest.mark.parametrize(
    ("name", "lists"), [("deepglobe", "deepglobe_glnet"), ("inria", "inria_fctl")]
)
def test_the_literatures_lists(tmp_path, name, lists):
    folder = Path(__file__).parents[2] / "shared/data/splits" / lists
    if not folder.is_dir():
        pytest.skip("needs ../shared/data")
    (tmp_path / "images").mkdir()
    for line in "".join(path.read_text() + "\n" for path in folder.iterdir()).split():
        (tmp_path / "images" / (line if name == "deepglobe" else line.replace("_sat", ""))).touch()
    download = Download(name, tmp_path, folder, SILENT)
    assert {
        split: len(part.images) for split, part in download.parts.items()
    } == download.benchmark.sizes
