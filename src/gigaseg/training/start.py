"""`--init`: starting a network from the weights of another."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from gigaseg.core.choices import dotted
from gigaseg.core.errors import GigasegError, some_of
from gigaseg.core.presets import Choices
from gigaseg.core.reporter import Reporter
from gigaseg.core.spec import ModelSpec, Normalisation, PretrainedSpec, StoredNetwork, model_folder
from gigaseg.models.encoder import Backbone
from gigaseg.models.segmenter import Segmenter
from gigaseg.runtimes.torch_model import read_weights
from gigaseg.runtimes.upernet_checkpoint import checkpoint_files, read_checkpoint


@dataclass(frozen=True)
class Start:
    name: str
    stored: StoredNetwork
    classes: list[str]
    """Those that it segments."""
    weights: dict[str, Tensor]
    choices: Choices
    """The settings that its weights call for."""

    def normalisation_for(self, bands: int, dtype: str) -> Normalisation | None:
        same = (bands, dtype) == (self.stored.bands, self.stored.dtype)
        return self.stored.normalisation if same else None

    def rows_for(self, names: list[str]) -> dict[int, int]:
        """Match classes by name; in lists of one length, those left over go by their place."""
        theirs = [_first_name(name) for name in self.classes]
        rows = {}
        for index, name in enumerate(map(_first_name, names)):
            if name in theirs:
                rows[index] = index if theirs[index : index + 1] == [name] else theirs.index(name)
        if len(names) == len(theirs):
            rows |= {i: i for i in range(len(names)) if i not in rows and i not in rows.values()}
        return rows


def open_start(name: str) -> Start:
    """Open a run, a pre-training run, or a `transformers` Swin-UperNet's folder or hub name."""
    stored: StoredNetwork
    if folder := model_folder(Path(name)):
        stored = ModelSpec.read(folder)
        classes, weights, extra = (
            stored.classes.names,
            read_weights(folder),
            {"scale": stored.scale},
        )
        shape = stored.network.model_dump()
    elif Path(name, PretrainedSpec.file).is_file():
        stored, extra = PretrainedSpec.read(Path(name)), {}
        classes, weights = [], read_weights(Path(name))
        shape = stored.network.model_dump(exclude={"output_stride", "reach", "context"})
    else:
        stored, classes, weights = read_checkpoint(name, checkpoint_files(name))
        shape, extra = stored.network.model_dump(exclude_unset=True), {}
    choices = dotted({"architecture": stored.architecture, "model": shape, **extra})
    return Start(name, stored, classes, weights, choices)


@torch.no_grad()
def inherit(
    network: Segmenter, start: Start, names: list[str], reporter: Reporter
) -> list[nn.Parameter]:
    """Copy what fits, class by class where a layer has a row for each. Return what is whole."""
    rows, taken = start.rows_for(names), set()
    for key, ours in network.state_dict().items():
        theirs = start.weights.get(key)
        if theirs is None:
            continue
        if key.startswith(network.per_class_layers):
            if theirs.shape[1:] == ours.shape[1:]:
                ours[[*rows]] = theirs[[*rows.values()]].to(ours.dtype)
                taken |= {key} if len(rows) == len(names) else set()
            continue
        if theirs.ndim == 4 and theirs.shape[1] == start.stored.bands:
            theirs = _for_bands(theirs, ours.shape[1])
        if theirs.shape == ours.shape:
            ours.copy_(theirs)
            taken.add(key)

    inherited = [parameter for key, parameter in network.named_parameters() if key in taken]
    encoders = (module for module in network.modules() if isinstance(module, Backbone))
    if not inherited or {p for e in encoders for p in e.published().values()} - {*inherited}:
        raise GigasegError(
            f"The encoder of {start.name} does not fit this recipe's. Leave out the settings that "
            "change the encoder, or --init."
        )
    fresh = [name for index, name in enumerate(names) if index not in rows]
    share = sum(p.numel() for p in inherited) / sum(p.numel() for p in network.parameters())
    news = f" New classes: {some_of(fresh)}." if fresh and start.classes else ""
    reporter.note(f"Starting from {start.name}, which gives {share:.0%} of the weights.{news}")
    return inherited


def _for_bands(weight: Tensor, bands: int) -> Tensor:
    """Deal the bands' filters out again, so that a grey image gets the same response."""
    had = weight.shape[1]
    ours, theirs = torch.arange(bands), torch.arange(had)[:, None]
    dealt = (theirs % bands == ours % had).to(weight.dtype)
    return torch.einsum("oihw,ij->ojhw", weight, dealt / dealt.sum(1, keepdim=True))


def _first_name(name: str) -> str:
    """ADE20K lists synonyms, and its checkpoints keep the first."""
    return name.partition(",")[0].strip().casefold()
