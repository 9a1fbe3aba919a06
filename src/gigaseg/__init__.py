"""Label a few images, train in minutes, and get seamless maps of images of any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gigaseg.core.errors import GigasegError
from gigaseg.core.reporter import Reporter

if TYPE_CHECKING:
    from gigaseg.api.check import CheckResult, check
    from gigaseg.api.demo import DemoResult, demo
    from gigaseg.api.evaluate import evaluate
    from gigaseg.api.export import ExportResult, export
    from gigaseg.api.model import MergedTokens, Model, load
    from gigaseg.api.polygons import PolygonsResult, polygons
    from gigaseg.api.predict import PredictResult, predict
    from gigaseg.api.pretrain import PretrainResult, pretrain
    from gigaseg.api.profile import Profile, profile
    from gigaseg.api.train import TrainResult, train
    from gigaseg.api.view import ViewResult, view
    from gigaseg.inference.areas import ClassArea
    from gigaseg.metrics.scores import ClassScores, Scores

__all__ = [
    "CheckResult",
    "ClassArea",
    "ClassScores",
    "DemoResult",
    "ExportResult",
    "GigasegError",
    "MergedTokens",
    "Model",
    "PolygonsResult",
    "PredictResult",
    "PretrainResult",
    "Profile",
    "Reporter",
    "Scores",
    "TrainResult",
    "ViewResult",
    "check",
    "demo",
    "evaluate",
    "export",
    "load",
    "polygons",
    "predict",
    "pretrain",
    "profile",
    "train",
    "view",
]

# Imported on first use, so that `gigaseg --help` does not wait for NumPy and GDAL.
_HOMES = {
    "api.check": ("CheckResult", "check"),
    "api.demo": ("DemoResult", "demo"),
    "api.evaluate": ("evaluate",),
    "api.export": ("ExportResult", "export"),
    "api.model": ("MergedTokens", "Model", "load"),
    "api.polygons": ("PolygonsResult", "polygons"),
    "api.predict": ("PredictResult", "predict"),
    "api.pretrain": ("PretrainResult", "pretrain"),
    "api.profile": ("Profile", "profile"),
    "api.train": ("TrainResult", "train"),
    "api.view": ("ViewResult", "view"),
    "inference.areas": ("ClassArea",),
    "metrics.scores": ("ClassScores", "Scores"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"gigaseg.{module}"), name)
    raise AttributeError(f"module 'gigaseg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
