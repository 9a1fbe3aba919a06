"""BPT: the Boundary-enhanced Patch-merging Transformer (arXiv 2412.10181)."""
