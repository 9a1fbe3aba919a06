"""Keeping the Hugging Face client off the network."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def disable_hub_requests() -> Iterator[None]:
    """Make the client serve files from its cache, or fail, until the context ends."""
    from huggingface_hub import constants

    was_offline = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = was_offline
