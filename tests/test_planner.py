import numpy as np
import pytest
import torch
from helpers import TINY, VALUES, Notes, blobs, inspected, painted, save_photo, write_data
from sklearn.metrics import jaccard_score

import gigaseg
from gigaseg.core.choices import gather, resolve, shipped_recipes
from gigaseg.core.classes import IGNORE
from gigaseg.core.recipe import Recipe
from gigaseg.core.reporter import SILENT
from gigaseg.losses import terms
from gigaseg.models.layers import Lattice, SubpixelClassifier
from gigaseg.runtimes.torch_device import Compute
from gigaseg.training.model_spec import model_spec
from gigaseg.training.muon import ADAM_LIKE_SIZE, Muon
from gigaseg.training.planner import plan

CPU = Compute.pick("cpu")
STREET = np.arange(300)[:, None].repeat(400, 1) // 100
SCRIBBLES = np.where(np.arange(1200)[:, None] % 50 < 3, blobs(1200, 1500, cell=301), 3)


def surveyed(folder, labels, image=None):
    save_photo(folder / "a.png", painted(labels % 3) if image is None else image, compress_level=0)
    save_photo(folder / "a_mask.png", np.uint8([*VALUES, 255])[labels])
    return inspected(folder, write_data(folder / "val", 1)).survey


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (blobs(600, 800, cell=61), {"model.output_stride": 2, "upright": False, "zoom": 1.5}),
        (blobs(600, 800, cell=3), {"model.output_stride": 1, "scale": 1, "encoder_rate": 0.017}),
        (blobs(2000, 2000, cell=401), {"scale": 0.25}),
        (SCRIBBLES, {"scale": 1}),
        (STREET, {"upright": True, "scale": 1, "grown": 0.4}),
    ],
    ids=["regions", "thin structures", "huge regions", "scribbles", "sky above road"],
)
def test_the_plan_follows_from_the_data_and_gives_way_to_the_user(tmp_path, labels, expected):
    survey = surveyed(tmp_path, labels)
    plan(gather(None, None, None, {}), survey, CPU, notes := Notes())
    for key, value in expected.items():
        chosen = notes.text.partition(f"Plan: {key} = ")[2].partition(",")[0]
        assert chosen in (str(value).lower(), str(float(value)))
    own = plan({"model.output_stride": 4, "scale": 2}, survey, CPU, Notes())
    assert (own.model.output_stride, own.scale) == (4, 2)


def test_the_budget_sets_the_batch_the_rate_and_the_augmentation(tmp_path):
    survey, cpu = surveyed(tmp_path, blobs(2000, 2400, cell=13)), Compute.pick("cpu", "bfloat16")
    short, long = (
        plan(gather(None, None, None, {"minutes": minutes}), survey, cpu, Notes())
        for minutes in (0.1, 600)
    )
    assert (short.batch, long.batch) == (8, 32) and short.learning_rate > long.learning_rate
    assert short.zoom < long.zoom


@pytest.mark.parametrize(
    ("size", "reach"), [((600, 800), 0), ((2000, 2400), 512), ((1100, 6000), 1024)]
)
def test_context_reaches_as_far_as_the_images_can_teach(tmp_path, size, reach):
    survey = surveyed(tmp_path, blobs(*size, cell=13))
    assert plan(gather(None, None, None, {}), survey, CPU, Notes()).model.context == reach
    assert plan(gather(None, None, None, {"steps": 1}), survey, CPU, Notes()).model.context == 0


def test_the_first_stage_is_trained_only_on_faint_images(tmp_path):
    labels, choices = blobs(400, 600, cell=9), gather(None, None, None, {})
    faint = (painted(labels) // 40 + np.arange(600)[:, None] // 3).astype(np.uint8)
    assert plan(choices, surveyed(tmp_path, labels, faint), CPU, Notes()).frozen_stride == 0
    assert plan(choices, surveyed(tmp_path, labels), CPU, Notes()).frozen_stride == 4


def test_the_papers_recipes_are_left_as_they_are(tmp_path):
    survey = surveyed(tmp_path, blobs(2000, 2000, cell=401))
    for name in {*shipped_recipes()} - {"bpt-imagenet"}:
        choices = gather(None, name, None, {})
        planned, given = plan(choices, survey, CPU, Notes()), resolve(choices, Recipe)
        assert planned.model_dump(exclude={"test"}) == given.model_dump(exclude={"test"})
        assert (planned.optimiser, planned.loss.region, planned.fixed_norms) == ("adamw", 0, 0)


@pytest.mark.parametrize("shape", [(8, 5, 3, 3), (40, 6, 1, 1)])
def test_a_muon_step_follows_the_gradients_singular_vectors_at_one_size(shape):
    weight = torch.zeros(shape, requires_grad=True)
    weight.grad = torch.randn(shape) * torch.linspace(1, 9, shape[0])[:, None, None, None]
    Muon([{"params": [weight], "lr": 1, "weight_decay": 0, "trained": False}], torch.float32).step()
    left, _, right = np.linalg.svd(weight.grad.flatten(1).numpy(), full_matrices=False)
    step = -weight.detach().flatten(1).numpy() / (
        ADAM_LIKE_SIZE * max(len(left), right.shape[1]) ** 0.5
    )
    along = left.T @ step @ right.T
    np.testing.assert_allclose(along, np.diag(along.diagonal()), atol=1e-4)
    np.testing.assert_allclose(along.diagonal(), 1, atol=0.35)


def test_the_region_loss_of_sure_scores_is_one_less_the_miou():
    labels, found = torch.randint(4, (2, 2, 30, 30))
    labels[0, :9] = IGNORE
    log_p = terms.log_softmax(60 * torch.eye(5)[found].movedim(-1, 1))
    loss = terms.overlaps(log_p, terms.true_class_log_probability(log_p, labels), labels).loss()
    scored = labels != IGNORE
    assert loss.item() == pytest.approx(
        1 - jaccard_score(labels[scored], found[scored], average="macro")
    )


@pytest.mark.parametrize("stride", [1, 2, 4])
@pytest.mark.parametrize("offset", [(0, 0), (0, 1), (1, 0)])
def test_scores_on_a_lattice_are_those_of_its_pixels(stride, offset):
    classifier, features = SubpixelClassifier(6, 3, 4 // stride), torch.randn(2, 6, 5, 7)
    for parameter in classifier.parameters():
        torch.nn.init.normal_(parameter)
    whole = classifier.at_full_size(features, stride, Lattice())
    part = classifier.at_full_size(features, stride, Lattice(2, *offset))
    torch.testing.assert_close(part, whole[..., offset[0] :: 2, offset[1] :: 2])


def test_fine_tuning_takes_other_bands_and_classes(run, tmp_path):
    labels = blobs(200, 300, seed=4)
    save_photo(tmp_path / "data/a.png", painted(labels)[..., 0])
    save_photo(tmp_path / "data/a_mask.png", np.uint8(labels == 0))
    settings = TINY | {"grown": 0.5}
    result = gigaseg.train(
        tmp_path / "data", tmp_path / "run", init=run, steps=60, settings=settings
    )
    spec = gigaseg.load(result.run).spec
    assert (spec.bands, len(spec.classes)) == (1, 2) and result.scores.miou > 0.8


@pytest.mark.parametrize(("preset", "crop"), [("bpt", 128), ("bpt-fast", 128), ("bpt", 512)])
def test_a_window_holds_whole_token_tiles(data, preset, crop):
    split, survey, *_ = inspected(data)
    recipe = plan(gather(preset, None, {"crop": crop}, {}), survey, Compute.pick("cpu"), SILENT)
    spec = model_spec(recipe, survey, split.train[0].classes)
    assert spec.network.period == crop and spec.window % crop == 2 * spec.halo % crop == 0
