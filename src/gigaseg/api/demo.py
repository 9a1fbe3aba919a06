"""gigaseg.demo"""

from dataclasses import dataclass
from pathlib import Path

from gigaseg.api import PathLike
from gigaseg.api.predict import PredictResult, predict
from gigaseg.api.train import TrainResult, train
from gigaseg.api.view import view
from gigaseg.core.errors import GigasegError
from gigaseg.core.reporter import SILENT, Reporter
from gigaseg.core.threads import apply_threads_keyword
from gigaseg.data.classes_csv import read_classes
from gigaseg.metrics.scores import Scores
from gigaseg.raster.gdal import gdal_job
from gigaseg.report.comparison import save_comparison
from gigaseg.report.generated_scene import CLASSES_CSV, write_scene
from gigaseg.report.notebook import file_html

TRAIN_SIDE, VAL_SIDE, MAPPED_SIDE = 2048, 1024, 4096
README = "README.txt"
README_TEXT = "Made by `gigaseg demo`, which replaces it. The scenes are generated, not real.\n"


@dataclass(frozen=True)
class DemoResult:
    training: TrainResult
    prediction: PredictResult
    scores: Scores
    """On the mapped scene, which training never saw."""
    picture: Path
    viewer: Path

    def _repr_html_(self) -> str:
        return file_html(self.picture) + self.scores._repr_html_()


@gdal_job()
@apply_threads_keyword
def demo(
    out: PathLike = "gigaseg-demo",
    *,
    minutes: float = 1.0,
    device: str = "auto",
    threads: int | None = None,
    reporter: Reporter = SILENT,
) -> DemoResult:
    """Generate scenes, train on one, map a larger one, score it and draw it. Needs no network."""
    folder = Path(out)
    _claim(folder)
    reporter.note("The demo's scenes are generated. They show no real place, and are easy.")
    classes = folder / "classes.csv"
    classes.write_text(CLASSES_CSV, encoding="utf-8")
    sides = {"train": TRAIN_SIDE, "val": VAL_SIDE, "test": MAPPED_SIDE}
    for seed, (part, side) in enumerate(sides.items(), start=1):
        write_scene(
            folder / part / "images/scene.tif", folder / part / "masks/scene.tif", side, seed
        )

    training = train(
        folder / "train", folder / "run", val=folder / "val", classes=classes, minutes=minutes,
        settings={"pretrained": False, "crop": 128, "batch": 6}, device=device, overwrite=True,
        reporter=reporter,
    )  # fmt: skip
    image, map_path = folder / "test/images/scene.tif", folder / "map.tif"
    prediction = predict(
        training.run, image, map_path, device=device, overwrite=True, reporter=reporter
    )
    truth = folder / "test/masks/scene.tif"
    viewer = view(
        image, folder / "view", prediction=map_path, truth=truth, overwrite=True, reporter=reporter
    )
    scores = viewer.scores
    assert scores

    picture = folder / "result.png"
    maps = {
        "Its true labels": truth,
        f"gigaseg's map, mIoU {100 * scores.miou:.1f}": map_path,
    }
    title = f"A generated scene, {MAPPED_SIDE} x {MAPPED_SIDE} px"
    save_comparison(picture, image, maps, read_classes(classes), title)
    return DemoResult(training, prediction, scores, picture, viewer.page)


def _claim(folder: Path) -> None:
    """The demo overwrites its own files, and nobody else's."""
    readme = folder / README
    ours = readme.is_file() and readme.read_bytes() == README_TEXT.encode()
    if folder.exists() and not ours and (folder.is_file() or any(folder.iterdir())):
        raise GigasegError(f"{folder} holds other files. Name a new or empty folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    readme.write_bytes(README_TEXT.encode())
