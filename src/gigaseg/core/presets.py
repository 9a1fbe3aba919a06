"""The models that `--model` names."""

from typing import Any

from gigaseg.core.errors import GigasegError

Choices = dict[str, Any]
"""Some of a recipe's settings, by dotted key: {"crop": 256, "model.keep": 0.5}."""


class Usual(str):
    """A preset's value that the planner may replace."""


RESNET = "resnet18.a1_in1k"
THINNED_RESNET = f"{RESNET}@layer1.0,layer2.0"
FOR_SEGMENTATION: dict[str, Choices] = {
    name: {"optimiser": "muon", "fixed_norms": 0.4, "loss.region": 0.5, "loss.stride": 2}
    for name in ("bpt", "bpt-fast")
}
"""What a preset adds to get the most from minutes of training. Pre-training goes without."""
_SWINS = {
    "t": ("swin_tiny_patch4_window7_224.ms_in1k", 96, 6),
    "s": ("swin_small_patch4_window7_224.ms_in1k", 96, 18),
    "b": ("swin_base_patch4_window7_224.ms_in22k", 128, 18),
    "l": ("swin_large_patch4_window7_224.ms_in22k", 192, 18),
}


def _graph_segmenter(size: str) -> Choices:
    encoder, width, third_depth = _SWINS[size]
    return {
        "architecture": "graph-segmenter",
        "model.encoder": encoder,
        "model.width": width,
        "model.heads": width // 32,
        "model.depths": (2, 2, third_depth, 2),
        "model.output_stride": 4,
        "learning_rate": 1e-3,
        "encoder_rate": 0.1,
        "decay_norms": False,
    }


def _swin_upernet(size: str) -> Choices:
    return _graph_segmenter(size) | {"model.gr": False, "model.lr": False, "model.ba": False}


def _narrow_graph_segmenter() -> Choices:
    choices = _graph_segmenter("t")
    del choices["model.output_stride"]
    return choices | {
        "model.head_width": 64,
        "model.ba_ratio": 4,
        "model.stages": (2, 3, 4),
        "model.drop_path": 0.0,
        "model.dropout": 0.0,
        "learning_rate": 2e-3,
    }


_BPT: Choices = {
    "model.encoder": Usual(f"{THINNED_RESNET},layer3.0"),
    "model.encoder_stride": 16,
    "model.width": 128,
    "model.detail_width": 32,
    # A small crop has 16 tokens, which the paper's four quarterings would soon use up.
    "model.keep": 0.5,
    "model.keys_per_side": 4,
    "model.levels": 2,
    "model.shortcut": True,
}
PRESETS: dict[str, Choices] = {
    "bpt": _BPT,
    "bpt-fast": _BPT
    | {
        "model.encoder": THINNED_RESNET,
        "model.encoder_stride": 8,
        "model.levels": 1,
        "model.context": 0,
        "model.output_stride": 2,
    },
    "bpt-pvt": {"model.encoder": "pvt_v2_b2_li", "learning_rate": 1e-3},
    "graph-segmenter": _narrow_graph_segmenter(),
    **{f"graph-segmenter-{size}": _graph_segmenter(size) for size in _SWINS},
    **{f"swin-upernet-{size}": _swin_upernet(size) for size in _SWINS},
}


def preset(name: str) -> Choices:
    if name not in PRESETS:
        raise GigasegError(f"There is no model {name!r}. Choose from {', '.join(PRESETS)}.")
    return dict(PRESETS[name])
