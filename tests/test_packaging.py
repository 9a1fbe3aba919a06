"""The declared requirements, and the parts of PyTorch that the source relies on."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIREMENTS = {
    requirement.name: requirement.specifier
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    for requirement in map(Requirement, group)
    if requirement.name != "gigaseg"
}


def test_every_requirement_has_a_lower_bound():
    assert [name for name, specifier in REQUIREMENTS.items() if "0.0.1" in specifier] == []


def test_distributed_excludes_releases_whose_future_is_not_generic():
    assert "2025.1" not in REQUIREMENTS["distributed"]


def test_pytorch_has_no_upper_bound():
    assert "99" in REQUIREMENTS["torch"]


def test_source_uses_neither_private_pytorch_names_nor_torchscript():
    pattern = re.compile(r"\btorch(?:\.\w+)*\._[a-zA-Z]|from torch\S* import .*\b_|torch\.jit")
    paths = (ROOT / "src").rglob("*.py")
    assert [path.name for path in paths if pattern.search(path.read_text("utf-8"))] == []
