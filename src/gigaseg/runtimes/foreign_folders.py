"""Folders that segmentation-models-pytorch or `transformers` saved. No code in them is run."""

import io
import json
from contextlib import redirect_stderr
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gigaseg.core.errors import GigasegError
from gigaseg.core.extras import import_extra
from gigaseg.core.hub import disable_hub_requests
from gigaseg.runtimes.canvas import Size
from gigaseg.runtimes.foreign_spec import Facts, Scaling, table_of

if TYPE_CHECKING:
    from torch import nn

CONFIG_FILE = "config.json"


def is_foreign_folder(path: Path) -> bool:
    return (path / CONFIG_FILE).is_file()


def read_folder(folder: Path) -> tuple[nn.Module, Facts]:
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
        # A configuration can name a backbone or a kernel on the hub.
        with disable_hub_requests():
            if "_model_class" in config:
                return _from_smp(folder, config)
            if "model_type" in config:
                return _from_transformers(folder, config)
        raise ValueError(f"its {CONFIG_FILE} names no model")
    except GigasegError:
        raise
    except Exception as error:
        # These libraries' errors have no common root.
        raise GigasegError(
            f"{folder} cannot be loaded ({' '.join(str(error).split())[:200]}). Expected what "
            "save_pretrained writes for a segmentation model of segmentation-models-pytorch or "
            "transformers. Load any other in Python, and pass the module."
        ) from error


def _from_smp(folder: Path, config: dict[str, Any]) -> tuple[nn.Module, Facts]:
    from gigaseg.runtimes.torch_model import read_tensors

    smp = import_extra("segmentation_models_pytorch", "smp", folder)
    build = getattr(smp, config["_model_class"])
    # timm takes a name with a colon as a place to fetch from.
    if smp.base.SegmentationModel not in getattr(build, "__mro__", ()) or ":" in config.get(
        "encoder_name", ""
    ):
        raise ValueError("it is none of that library's own models")
    options = {key: value for key, value in config.items() if not key.startswith("_")}
    module = build(**options | {"encoder_weights": None})
    module.load_state_dict(read_tensors(folder / "model.safetensors"))
    saved = _json(folder / "albumentations_config_eval.json").get("transform", {})
    steps = {step["__class_fullname__"]: step for step in saved.get("transforms", ())}
    step = steps.get("Normalize", {})
    normalise = None
    if step and step.get("normalization", "standard") == "standard":
        normalise = _in_pixels(step["mean"], step["std"], step["max_pixel_value"])
    return module, Facts(normalise=normalise, bands=config.get("in_channels"))


def _from_transformers(folder: Path, config: dict[str, Any]) -> tuple[nn.Module, Facts]:
    library = import_extra("transformers", "transformers", folder)
    if config["model_type"] not in library.CONFIG_MAPPING:
        raise ValueError("it needs code of its own, which gigaseg does not run")
    local = {"trust_remote_code": False, "local_files_only": True}
    settings = library.AutoConfig.from_pretrained(folder, **local)
    by_queries = type(settings) in library.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING
    kind = "Universal" if by_queries else "Semantic"
    # It draws its progress on standard error.
    with redirect_stderr(io.StringIO()):
        module, loading = getattr(library, f"AutoModelFor{kind}Segmentation").from_pretrained(
            folder, output_loading_info=True, **local
        )
    if missing := sorted(loading["missing_keys"]):
        raise ValueError(f"it has no weights for {missing[0]}")
    names = [str(name) for _, name in sorted(settings.id2label.items())]
    inputs = _json(folder / "preprocessor_config.json")
    return module, Facts(
        classes=table_of(names) if len(names) > 1 else None,
        normalise=_preprocessing(inputs),
        bands=config.get("num_channels"),
        trained_size=_size(inputs.get("crop_size" if inputs.get("do_center_crop") else "size")),
    )


def _preprocessing(inputs: dict[str, Any]) -> Scaling | None:
    if inputs.get("do_flip_channel_order"):
        raise ValueError("it takes its bands in another order")
    is_normalised = inputs.get("do_normalize", True)
    if not inputs or (is_normalised and "image_mean" not in inputs):
        return None
    top = 1 / inputs.get("rescale_factor", 1 / 255) if inputs.get("do_rescale", True) else 1
    mean, std = (inputs["image_mean"], inputs["image_std"]) if is_normalised else (0, 1)
    return _in_pixels(mean, std, top)


def _size(size: Any) -> Size | None:
    if isinstance(size, dict):
        size = (size["height"], size["width"]) if size.get("height") else size.get("shortest_edge")
    return (size, size) if isinstance(size, int) else tuple(size) if size else None


def _in_pixels(mean: Any, std: Any, top: float) -> Scaling:
    means, deviations = (tuple((np.atleast_1d(part) * top).tolist()) for part in (mean, std))
    return Scaling(means, deviations, is_for_bytes=round(top) == 255)


def _json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}
