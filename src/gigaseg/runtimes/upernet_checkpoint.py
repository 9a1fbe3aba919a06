"""Reading a Swin-UperNet that `transformers` saved. Only tensors and JSON are read, never code."""

import json
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from torch import Tensor

from gigaseg.core.errors import GigasegError, some_of
from gigaseg.core.settings import GraphSegmenterSettings
from gigaseg.core.spec import Normalisation, StoredNetwork
from gigaseg.models.graph_segmenter.network import GraphSegmenter
from gigaseg.runtimes.torch_model import read_tensors

Files = Callable[[str], Path | None]
"""Gives a checkpoint's file by its name, or None if it has none."""

_EXPECTED = "Expected a gigaseg run, or a transformers Swin-UperNet's folder or hub name."
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
# Options that change the output, but no weight's shape.
_ASSUMED = {"pool_scales": [1, 2, 3, 6], "hidden_act": "gelu", "layer_norm_eps": 1e-5}
_UNUSED = r"relative_position_index$|^backbone\.(swin\.)?layernorm\."
_RENAMINGS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"^backbone\.(swin\.)?(encoder\.)?", "backbone."),
    (r"embeddings\.(patch_embeddings\.)?", "patch_embed."),
    (r"\.projection\.", ".proj."),
    (r"layers\.(\d)\.downsample", lambda m: f"layers.{int(m[1]) + 1}.downsample"),
    (r"hidden_states_norms\.stage(\d)", lambda m: f"output_norms.{int(m[1]) - 1}"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"attention\.(output\.dense|o_proj)", "attn.proj"),
    (r"attention\.(?:self\.)?(q|k|v)(uery|ey|alue|_proj)", r"attn.\1"),
    (r"attention\.(self|relative_position_bias)\.", "attn."),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"decode_head\.classifier", "classifier.scores"),
    (r"decode_head\.psp_modules\.(\d)\.1", r"decoder.pooling.branches.\1"),
    (r"decode_head\.bottleneck", "decoder.pooling.blend"),
    (r"decode_head\.lateral_convs", "decoder.laterals"),
    (r"decode_head\.fpn_convs", "decoder.blends"),
    (r"decode_head\.fpn_bottleneck", "decoder.fusion"),
    (r"auxiliary_head\.convs\.0", "auxiliary_features"),
    (r"auxiliary_head\.classifier", "auxiliary_head"),
    (r"\.conv\.", ".0."),
    (r"\.batch_norm\.", ".1."),
]


def checkpoint_files(name: str) -> Files:
    if Path(name).is_dir():
        return lambda file: Path(name, file) if Path(name, file).is_file() else None
    # A mistyped path must not be sent to the hub.
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or Path(name).parent.exists():
        raise GigasegError(f"{name} is not a folder. {_EXPECTED}")

    def fetch(file: str) -> Path | None:
        # The cache also records the files that the hub does not have.
        if (cached := try_to_load_from_cache(name, file)) is not None:
            return Path(cached) if isinstance(cached, str) else None
        try:
            return Path(hf_hub_download(name, file))
        except LocalEntryNotFoundError as error:
            raise ValueError(f"the hub did not give its {file}, and it is not cached") from error
        except EntryNotFoundError:
            return None

    return fetch


def read_checkpoint(name: str, files: Files) -> tuple[StoredNetwork, list[str], dict[str, Tensor]]:
    """Return its shape and inputs, its classes' names, and its weights under our names."""
    try:
        config = _json(files("config.json"))
        options = config | (config.get("backbone_config") or {})
        if (config.get("model_type"), options.get("model_type")) != ("upernet", "swin"):
            raise ValueError("it has no config.json of an UperNet with a Swin backbone")
        if others := [key for key, usual in _ASSUMED.items() if options.get(key, usual) != usual]:
            raise ValueError(f"it has an unusual {some_of(others)}")
        weights = _renamed(_tensors(files))
        settings, bands = _settings(weights), weights["backbone.patch_embed.proj.weight"].shape[1]
        count = len(weights["classifier.scores.bias"])
        _check_fit(weights, settings, count, bands)
        inputs = _IMAGENET | _json(files("preprocessor_config.json"))
        mean, std = (tuple(255 * value for value in inputs[key]) for key in _IMAGENET)
        stored = StoredNetwork(
            architecture="graph-segmenter", network=settings, bands=bands, dtype="uint8",
            normalisation=Normalisation(mean=mean, std=std),
        )  # fmt: skip
        names = config.get("id2label") or {}
        return stored, [str(names.get(str(i), f"LABEL_{i}")) for i in range(count)], weights
    except (
        OSError, ValueError, LookupError, TypeError, RuntimeError, EOFError,
        pickle.UnpicklingError, safetensors.SafetensorError,
    ) as error:  # fmt: skip
        raise GigasegError(f"Cannot start from {name}: {str(error)[:300]}. {_EXPECTED}") from error


def _json(path: Path | None) -> dict[str, Any]:
    return {} if path is None else dict(json.loads(path.read_bytes()))


def _tensors(files: Files) -> dict[str, Tensor]:
    if path := files("model.safetensors"):
        return read_tensors(path)
    if path := files("pytorch_model.bin"):
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    raise ValueError("it has no model.safetensors or pytorch_model.bin")


def _renamed(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = {}
    for key, tensor in theirs.items():
        if not re.search(_UNUSED, key):
            for pattern, replacement in _RENAMINGS:
                key = re.sub(pattern, replacement, key)
            weights[key] = tensor
    for key in [key for key in weights if ".attn.q." in key]:
        parts = [weights.pop(key.replace(".q.", f".{part}.")) for part in "qkv"]
        weights[key.replace(".q.", ".qkv.")] = torch.cat(parts)
    return weights


def _settings(weights: dict[str, Tensor]) -> GraphSegmenterSettings:
    offsets, heads = weights["backbone.layers.0.blocks.0.attn.relative_position_bias_table"].shape
    blocks = [key.split(".")[2] for key in weights if key.endswith(".norm1.bias")]
    return GraphSegmenterSettings.model_validate(
        {
            "width": len(weights["backbone.patch_embed.proj.bias"]),
            "heads": heads,
            "depths": [blocks.count(stage) for stage in "0123"],
            "window": (round(offsets**0.5) + 1) // 2,
            "head_width": weights["classifier.scores.weight"].shape[1],
            "output_stride": 4,
            "reach": 0,
        }
    )


def _check_fit(
    weights: dict[str, Tensor], settings: GraphSegmenterSettings, classes: int, bands: int
) -> None:
    """The auxiliary head may differ: it has no part in the output."""
    plain = settings.model_copy(update={"gr": False, "lr": False, "ba": False})
    with torch.device("meta"):
        outline = GraphSegmenter(plain, classes, bands).state_dict()
    ours, theirs = (
        {(key, tensor.shape) for key, tensor in side.items() if not key.startswith("auxiliary_")}
        for side in (outline, weights)
    )
    if odd := sorted({key for key, _ in ours ^ theirs}):
        raise ValueError(f"it is built otherwise, at {some_of(odd, 3)}")
