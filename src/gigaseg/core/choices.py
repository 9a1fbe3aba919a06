"""The layers that a recipe is resolved from: a preset, a file, `--set` and flags."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gigaseg.core.errors import GigasegError, describe_invalid
from gigaseg.core.presets import FOR_SEGMENTATION, Choices, preset
from gigaseg.core.recipe import Optimisation

SHIPPED = Path(__file__).parent / "recipes"
LARGEST_FILE_BYTES = 1 << 20
_SECTIONS = ("model", "loss", "test")
_BUDGETS = {"steps", "minutes", "epochs"}


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


@dataclass(frozen=True)
class RecipeRequest:
    """The layers of a recipe, before they are merged."""

    preset_name: str
    inherited: Choices
    """What the initial weights require."""
    overrides: Choices
    """From the recipe file, the settings and the flags."""
    is_pretraining: bool

    def merge_choices(self) -> Choices:
        task_choices = {} if self.is_pretraining else FOR_SEGMENTATION.get(self.preset_name, {})
        return _merge_layers(preset(self.preset_name), task_choices, self.inherited, self.overrides)


def create_request(
    model: str | None,
    recipe: str | os.PathLike[str] | None,
    settings: Mapping[str, Any] | None,
    flags: Mapping[str, Any],
    start: Choices | None = None,
    pretraining: bool = False,
) -> RecipeRequest:
    """`start` is what the weights that training starts from call for."""
    file, start = {} if recipe is None else read_choices(recipe), start or {}
    named = file.pop("preset", None)
    # Each architecture's name is also that of its everyday preset.
    name = str(model or named or (start | file).get("architecture", "bpt"))
    if start and preset(name).get("architecture", "bpt") != start["architecture"]:
        raise GigasegError(
            f"The weights to start from are of a {start['architecture']}, and {name} is not. "
            "Name another --model, or leave it out."
        )
    given = {key: value for key, value in flags.items() if value is not None}
    overrides = _merge_layers(file, dotted(settings or {}), given)
    return RecipeRequest(name, start, overrides, pretraining)


def gather(
    model: str | None,
    recipe: str | os.PathLike[str] | None,
    settings: Mapping[str, Any] | None,
    flags: Mapping[str, Any],
    start: Choices | None = None,
) -> Choices:
    return create_request(model, recipe, settings, flags, start).merge_choices()


def _merge_layers(*layers: Choices) -> Choices:
    """Later layers win, and a layer's budget replaces every earlier kind of budget."""
    choices: Choices = {}
    for layer in layers:
        if layer.keys() & _BUDGETS:
            choices = {key: value for key, value in choices.items() if key not in _BUDGETS}
        choices |= layer
    return choices


def resolve[AnyRecipe: Optimisation](
    choices: Mapping[str, Any], kind: type[AnyRecipe]
) -> AnyRecipe:
    nested: dict[str, Any] = {"model": {}}
    for key, value in choices.items():
        section, dot, name = key.partition(".")
        if dot and section in _SECTIONS:
            nested.setdefault(section, {})[name] = value
        elif key in _SECTIONS:
            raise GigasegError(f"{key!r} is a section of the recipe: set {key}.NAME instead.")
        else:
            nested[key] = value
    try:
        return kind.model_validate(nested)
    except ValidationError as error:
        raise GigasegError(
            f"The recipe is not valid: {describe_invalid(error)}. "
            "docs/training.md lists the settings."
        ) from error


def dotted(settings: Mapping[str, Any]) -> Choices:
    """Flatten {"model": {"keep": 0.5}} to {"model.keep": 0.5}."""
    flat: Choices = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{name}": inner for name, inner in dotted(value).items()}
        else:
            flat[key] = value
    return flat


def read_choices(recipe: str | os.PathLike[str]) -> Choices:
    """Read a shipped recipe by its name, or a file."""
    path = SHIPPED / f"{recipe}.toml" if str(recipe) in shipped_recipes() else Path(recipe)
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise ValueError("it is over 1 MB")
        return dotted(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError) as error:
        raise GigasegError(
            f"{path} cannot be read as a recipe ({error}). Expected a TOML file in UTF-8, with / "
            f"in its paths, such as a run's recipe.toml; or one of {', '.join(shipped_recipes())}."
        ) from error
