"""Each architecture's network, from its settings."""

from gigaseg.core.settings import BPTSettings, NetworkSettings
from gigaseg.models.bpt.network import BPT
from gigaseg.models.graph_segmenter.network import GraphSegmenter

Network = BPT | GraphSegmenter


def build_network(
    settings: NetworkSettings, classes: int, bands: int, pretrained: bool = False
) -> Network:
    if isinstance(settings, BPTSettings):
        return BPT(settings, classes, bands, pretrained)
    return GraphSegmenter(settings, classes, bands, pretrained)
