"""Graph-Segmenter: Swin and UperNet, with relation units and boundary-aware attention."""
