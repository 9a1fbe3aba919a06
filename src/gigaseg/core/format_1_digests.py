"""The migration for digest version 1, which hashed the `repr` of Python objects.

Class names, field lists and presets are frozen here as they were, so that they can change
elsewhere. `tests/stored/format_1` holds files with these digests.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gigaseg.core.choices import RecipeRequest
from gigaseg.core.location import Location, fingerprint
from gigaseg.core.presets import Choices
from gigaseg.core.spec import ModelSpec

_FIELDS = {
    "BPTSettings": "encoder encoder_stride token_stride output_stride width heads detail_width "
    "keep neighbours region reach keys_per_side levels shortcut context pmb prb boundary_task ffm",
    "GraphSegmenterSettings": "encoder width heads depths window drop_path gr lr fusion placement "
    "stages theta ratio similarity gr_weight reach head_width dropout ba ba_ratio car "
    "output_stride",
    "Normalisation": "mean std",
    "DataOptions": "classes benchmark splits labels class_field aoi bands bare_ground line_width",
    "ClassTable": "classes values colors",
    "LabelClass": "name value color",
    "BandChoice": "numbers words out_of",
}
_NETWORK_CLASSES = {"bpt": "BPTSettings", "graph-segmenter": "GraphSegmenterSettings"}
_MAX_HASHED_FILE_COUNT = 1024

_BPT: Choices = {
    "model.encoder": "resnet18.a1_in1k@layer1.0,layer2.0,layer3.0",
    "model.encoder_stride": 16,
    "model.width": 128,
    "model.detail_width": 32,
    "model.keep": 0.5,
    "model.keys_per_side": 4,
    "model.levels": 2,
    "model.shortcut": True,
}
_BPT_SEGMENTATION: Choices = {
    "optimiser": "muon",
    "fixed_norms": 0.4,
    "loss.region": 0.5,
    "loss.stride": 2,
}
_SWINS: dict[str, Choices] = {
    size[0]: {
        "architecture": "graph-segmenter",
        "model.encoder": f"swin_{size}_patch4_window7_224.ms_{data_set}",
        "model.width": width,
        "model.heads": width // 32,
        "model.depths": (2, 2, depth, 2),
        "learning_rate": 1e-3,
        "encoder_rate": 0.1,
        "decay_norms": False,
    }
    for size, data_set, width, depth in (
        ("tiny", "in1k", 96, 6),
        ("small", "in1k", 96, 18),
        ("base", "in22k", 128, 18),
        ("large", "in22k", 192, 18),
    )
}
_PRESETS: dict[str, Choices] = {
    "bpt": _BPT,
    "bpt-fast": {
        **_BPT,
        "model.encoder": "resnet18.a1_in1k@layer1.0,layer2.0",
        "model.encoder_stride": 8,
        "model.levels": 1,
        "model.context": 0,
        "model.output_stride": 2,
    },
    "bpt-pvt": {"model.encoder": "pvt_v2_b2_li", "learning_rate": 1e-3},
    "graph-segmenter": {
        **_SWINS["t"],
        "model.head_width": 64,
        "model.ba_ratio": 4,
        "model.stages": (2, 3, 4),
        "model.drop_path": 0.0,
        "model.dropout": 0.0,
        "learning_rate": 2e-3,
    },
    **{
        f"{family}-{size}": swin | {"model.output_stride": 4} | switches
        for size, swin in _SWINS.items()
        for family, switches in (
            ("graph-segmenter", {}),
            ("swin-upernet", {"model.gr": False, "model.lr": False, "model.ba": False}),
        )
    },
}


def compute_model_digest(weights_hash: str, spec: ModelSpec) -> str:
    """Reproduce `source` in the record of `compiled.zip`."""
    stored = spec.model_dump(by_alias=True)
    network = _ObjectRepr(_NETWORK_CLASSES[spec.architecture], stored["network"])
    normalisation = _ObjectRepr("Normalisation", stored["normalisation"])
    return _hash_repr(weights_hash, network, normalisation, spec.dtype)


def compute_machine_digest(description: Sequence[object], stream_range: object) -> str:
    """Reproduce `machine` in the record of `compiled.zip`, which included the core counts."""
    return _hash_repr(*description, stream_range, os.cpu_count())


def compute_settings_digest(request: RecipeRequest) -> str:
    """Reproduce `pins.settings` in `job.json`, which included the preset's values."""
    preset = _PRESETS.get(request.preset_name, {})
    if request.preset_name in ("bpt", "bpt-fast") and not request.is_pretraining:
        preset = preset | _BPT_SEGMENTATION
    fields = {field for name in _NETWORK_CLASSES.values() for field in _FIELDS[name].split()}
    known_keys = {"architecture", "scale", *(f"model.{field}" for field in fields)}
    inherited = {key: value for key, value in request.inherited.items() if key in known_keys}
    return _hash_repr(sorted((preset | inherited | request.overrides).items()))


def compute_data_digest(
    options: Mapping[str, Any] | None, names: object, file_groups: Sequence[Sequence[Location]]
) -> str:
    """Reproduce `pins.data` in `job.json`, from the parts of a `DataInventory`."""
    parts = [None if options is None else _describe_options(options), names]
    parts += map(_hash_files, file_groups)
    return _hash_repr(*(part for part in parts if part is not None))


class _ObjectRepr:
    """Has the `repr` of an instance of `class_name`. A missing field is None."""

    def __init__(self, class_name: str, values: Mapping[str, Any]) -> None:
        fields = (f"{field}={values.get(field)!r}" for field in _FIELDS[class_name].split())
        self._text = f"{class_name}({', '.join(fields)})"

    def __repr__(self) -> str:
        return self._text


def _describe_options(options: Mapping[str, Any]) -> _ObjectRepr:
    values = dict(options)
    if "classes" in values:
        table = values["classes"].model_dump(by_alias=True)
        table["classes"] = tuple(_ObjectRepr("LabelClass", row) for row in table["classes"])
        values["classes"] = _ObjectRepr("ClassTable", table)
    if "bands" in values:
        values["bands"] = _ObjectRepr("BandChoice", values["bands"].model_dump(by_alias=True))
    return _ObjectRepr("DataOptions", values)


def _hash_files(files: Sequence[Location]) -> str:
    uses_sizes = len(files) > _MAX_HASHED_FILE_COUNT
    return _hash_repr(
        [f.stat().st_size if uses_sizes and isinstance(f, Path) else fingerprint(f) for f in files]
    )


def _hash_repr(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]
