"""Networks as plain `nn.Module`s. They know no files, losses or tiling."""
