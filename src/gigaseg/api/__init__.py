"""One function per command. They return typed results and print nothing.

PyTorch is imported inside the functions that need it.
"""

import os

# Huge pages spare the page faults of every large tensor. PyTorch reads this once, on import.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

PathLike = str | os.PathLike[str]
