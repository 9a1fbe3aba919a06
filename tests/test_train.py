import json
import os
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import torch
from helpers import (
    TINY,
    TINY_FLAGS,
    VALUES,
    blobs,
    cli,
    inspected,
    painted,
    read_map,
    save_photo,
    save_tiff,
    write_data,
)

import gigaseg
from gigaseg.core.classes import IGNORE
from gigaseg.core.recipe import Recipe
from gigaseg.runtimes import torch_device
from gigaseg.runtimes.torch_device import Compute
from gigaseg.training import loop
from gigaseg.training.budget import Budget
from gigaseg.training.crops import Crops
from gigaseg.training.model_spec import model_spec
from gigaseg.training.segmentation import Segmentation
from gigaseg.training.task import Validation
from gigaseg.training.validation import Validator


def test_a_run_holds_its_model_recipe_log_and_scores(run, data):
    names = {
        "model.json",
        "model.safetensors",
        "recipe.toml",
        "log.jsonl",
        "report.html",
        "scores.json",
        "split.json",
    }
    assert {path.name for path in run.iterdir()} == names
    log = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    kept = json.loads((run / "scores.json").read_text())["miou"]
    assert kept == max(entry.get("miou", 0) for entry in log) > 0.8
    assert gigaseg.evaluate(run, data / "val").miou == kept
    assert tomllib.loads((run / "recipe.toml").read_text())["steps"] == log[-1]["step"] == 80


def test_the_same_steps_give_the_same_bytes_also_from_the_saved_recipe(data, tmp_path):
    def weights(name, *flags):
        command = [sys.executable, "-m", "gigaseg", "train", data, "--out", tmp_path / name, *flags]
        subprocess.run(command, check=True, capture_output=True)
        return (tmp_path / name / "model.safetensors").read_bytes()

    first = weights("a", "--steps=6", "--set=pretrained=false", "--device=cpu")
    assert first == weights("b", "--recipe", tmp_path / "a/recipe.toml", "--device=cpu")
    gigaseg.train(data, tmp_path / "c", recipe=tmp_path / "a/recipe.toml", seed=1)
    assert first != (tmp_path / "c/model.safetensors").read_bytes()


def test_the_best_model_is_kept_and_not_the_last(data, tmp_path, monkeypatch):
    def ruin_the_last_steps(optimiser, recipe, done):
        for group in optimiser.param_groups:
            group["lr"] = 0.02 if done < 0.75 else -0.1

    monkeypatch.setattr(loop, "set_learning_rate", ruin_the_last_steps)
    result = gigaseg.train(data, tmp_path, steps=40, settings=TINY)
    log = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    seen = [entry["miou"] for entry in log if "miou" in entry]
    assert seen[-1] < result.scores.miou == max(seen)
    assert gigaseg.evaluate(tmp_path, data / "val").miou == result.scores.miou


@pytest.mark.parametrize(
    ("share", "last", "kept"), [(1, 0.795, 6), (0.1, 0.795, 8), (0.1, 0.78, 6)]
)
def test_the_last_model_yields_only_to_a_lead_that_a_sample_can_show(
    data, tmp_path, monkeypatch, share, last, kept
):
    scores, validate = iter([0.5, 0.6, 0.8, last]), Segmentation.validate
    monkeypatch.setattr(
        Segmentation,
        "validate",
        lambda *given: Validation(next(scores), validate(*given).record | {"val_share": share}),
    )
    gigaseg.train(data, tmp_path, steps=8, settings=TINY)
    assert json.loads((tmp_path / "scores.json").read_text())["step"] == kept


def test_a_val_sample_holds_even_the_rarest_class(run, tmp_path):
    labels = np.zeros((4000, 4000), np.uint8)
    labels[100:120, 3000:3020], labels[3300:3320, 700:720] = 1, 2
    save_photo(tmp_path / "val/a.tif", np.zeros((4000, 4000, 3), np.uint8))
    save_photo(tmp_path / "val/a_mask.tif", VALUES[labels])
    val = inspected(write_data(tmp_path / "train", 1), tmp_path / "val").split.val
    model = gigaseg.load(run)
    validator = Validator(val, model.spec, allowed=0)
    assert (
        validator.share < 0.15
        and validator.count(model.predictor.runtime)[0].confusion.sum(1).all()
    )


def test_the_api_prints_nothing(data, tmp_path, capfd):
    gigaseg.train(data, tmp_path / "run", minutes=0.01, settings=TINY | {"batch": 1})
    gigaseg.predict(tmp_path / "run", data / "val", tmp_path / "maps")
    gigaseg.evaluate(tmp_path / "maps", data / "val")
    assert capfd.readouterr() == ("", "")


def test_bpt_pvt_trains_from_random_weights_and_loads_again(data, tmp_path):
    settings = {"pretrained": False, "batch": 2}
    result = gigaseg.train(data, tmp_path, model="bpt-pvt", steps=2, settings=settings)
    assert gigaseg.load(tmp_path).spec.network.encoder == "pvt_v2_b2_li"
    assert gigaseg.evaluate(tmp_path, data / "val").miou == result.scores.miou


def test_training_and_prediction_work_where_bfloat16_is_native(data, tmp_path, monkeypatch):
    monkeypatch.setattr(torch_device, "_has_bfloat16", lambda device: True)
    gigaseg.train(data, tmp_path, steps=80, settings=TINY)
    model = gigaseg.load(tmp_path)
    assert model.predictor.runtime.compute.bfloat16
    assert gigaseg.evaluate(model, data / "val").miou > 0.8


def test_a_frozen_stage_keeps_its_weights(data, tmp_path):
    weights = []
    for steps in (1, 2):
        settings = {"pretrained": False, "frozen_stride": 4, "batch": 2, "seed": 3}
        gigaseg.train(
            data, tmp_path / str(steps), steps=steps, settings=settings | {"warmup": steps / 4}
        )
        weights.append(gigaseg.load(tmp_path / str(steps)).network.pfe.encoder.body)
    assert torch.equal(weights[0].layer1[0].conv2.weight, weights[1].layer1[0].conv2.weight)
    assert not torch.equal(weights[0].layer2[0].conv1.weight, weights[1].layer2[0].conv1.weight)


def test_one_16_bit_scene_with_nodata_and_negative_codes(tmp_path):
    labels, codes = blobs(200, 400), np.int16([-5, 300, 1000])
    image = np.dstack([painted(labels), painted(labels)[..., :2]]).astype(np.int16) * 40 - 2000
    image[:50] = -9999
    save_tiff(tmp_path / "data/a.tif", image, nodata=-9999)
    save_tiff(tmp_path / "data/a_mask.tif", codes[labels])
    gigaseg.train(tmp_path / "data", tmp_path / "run", steps=80, settings=TINY)
    gigaseg.predict(tmp_path / "run", tmp_path / "data/a.tif", tmp_path / "map.tif")

    model, values = gigaseg.load(tmp_path / "run"), read_map(tmp_path / "map.tif")
    np.testing.assert_allclose(
        model.spec.normalisation.mean, image[50:, :320].mean((0, 1)), atol=250
    )
    assert (values[:50] == model.nodata).all()
    assert (values[50:] == codes[labels[50:]]).mean() > 0.9


@pytest.mark.parametrize("scale", [1.0, 0.5, 0.125])
def test_crops_line_up_with_their_labels_and_find_the_rare_class(tmp_path, scale):
    labels = blobs(90, 2000, classes=2, cell=40)
    labels[30:50, 700:720] = 2
    labels = labels.repeat(4, 0).repeat(4, 1) if scale < 0.25 else labels
    save_photo(tmp_path / "a.png", painted(labels))
    save_photo(tmp_path / "a_mask.png", labels)
    split, found, *_ = inspected(tmp_path)
    recipe = Recipe(crop=64, batch=60, scale=scale)
    crops = Crops(split.train, found, recipe, model_spec(recipe, found, split.train[0].classes))
    images, valid, targets, _ = crops.batch(
        [crops.read(0, n) for n in range(crops.recipe.batch)], Compute.pick("cpu")
    )

    mean, std = (torch.tensor(v)[:, None, None] for v in dict(found.normalisation).values())
    assert torch.equal(valid[:, 0], targets != IGNORE)
    assert ((images * std + mean).argmax(1) == targets)[valid[:, 0]].float().mean() > 0.99
    assert (targets == 2).flatten(1).any(1).sum() >= 6


def test_minutes_leave_room_for_the_last_validation():
    now = [0.0]
    budget = Budget(Recipe(minutes=4), clock=lambda: now[0])
    budget.set_aside(40)
    now[0] = 100
    assert budget.done(steps=7) == 0.5
    now[0] = 200
    assert budget.done(steps=8) == 1 and budget.validation_is_due(0.99, 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--steps=1", "--minutes=1"], "steps or minutes, not both"),
        (["--steps=0"], "With 0 steps"),
        (["--set=model.kep=0.5"], "model.kep: no such setting"),
        (["--set=model.token_stride=64"], "larger than model.token_stride"),
        (["--set=crop"], "KEY=VALUE"),
        (["--model=unet"], "Choose from bpt, bpt-fast"),
        (["--device=tpu"], "no device 'tpu'"),
        (["--recipe=none.toml"], "none.toml cannot be read"),
        (["--steps=40", "--set=learning_rate=1e30"], "The loss became"),
    ],
)
def test_bad_settings_get_one_message_and_leave_no_model(data, tmp_path, flags, cause):
    result = cli("train", data, "--out", tmp_path, *TINY_FLAGS, *flags)
    assert result.exit_code == 1 and cause in result.stderr.splitlines()[-1]
    assert not (tmp_path / "model.json").exists()


def test_a_run_is_replaced_only_when_asked_and_other_files_stay(data, tmp_path):
    command = "train", data, "--out", tmp_path, "--steps=1", *TINY_FLAGS
    (tmp_path / "notes.txt").write_text("mine")
    assert cli(*command).exit_code == 0
    first = (tmp_path / "model.safetensors").read_bytes()
    assert "--overwrite" in cli(*command, "--seed=1").stderr
    assert (tmp_path / "model.safetensors").read_bytes() == first
    assert cli(*command, "--seed=1", "--overwrite").exit_code == 0
    assert (tmp_path / "model.safetensors").read_bytes() != first
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_users_own_folder_named_unfinished_is_left_alone(data, tmp_path):
    mine = save_photo(tmp_path / "unfinished/sketch.png", blobs(9, 9))
    result = cli("train", data, "--out", tmp_path, "--steps=1", "--overwrite", *TINY_FLAGS)
    assert result.exit_code == 1 and mine.exists()


def test_an_interrupted_run_keeps_its_best_model(data, tmp_path):
    class Interrupt(gigaseg.Reporter):
        def progress(self, task, done, status=""):
            if task == "Training" and done > 0.5:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gigaseg.train(data, tmp_path, steps=8, settings=TINY, reporter=Interrupt())
    assert not (tmp_path / "model.json").exists()
    assert len(gigaseg.load(tmp_path / "unfinished").classes) == 3
    with pytest.raises(gigaseg.GigasegError, match="has not finished"):
        gigaseg.train(data, tmp_path, steps=9, settings=TINY)


def test_missing_pretrained_weights_are_an_error_and_never_a_random_start(data, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    command = [sys.executable, "-m", "gigaseg", "train", data, "--steps=1", "--out", tmp_path]
    result = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert result.returncode == 1 and "--set pretrained=false" in result.stderr
    assert "Traceback" not in result.stderr
