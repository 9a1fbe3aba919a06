import pytest
import torch
from helpers import CLASSES_CSV, TINY_FLAGS, cli, write_data


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_data(folder / "train", 4)
    write_data(folder / "val", 2, seed=100)
    (folder / "classes.csv").write_text(CLASSES_CSV)
    return folder


@pytest.fixture(scope="session")
def run(data, tmp_path_factory):
    """A tiny BPT, trained through the command line."""
    out = tmp_path_factory.mktemp("runs") / "run"
    result = cli(
        "train", data / "train", "--val", data / "val", "--classes", data / "classes.csv",
        "--steps", 80, "--out", out, *TINY_FLAGS,
    )  # fmt: skip
    assert result.exit_code == 0, result.stderr
    return out
