"""Reaching a Dask cluster, and saying what is wrong with it."""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib.metadata import version

from distributed import Client, KilledWorker, Security
from distributed.core import rpc
from distributed.utils import silence_logging_cmgr

from gigaseg.core.errors import EndsJob, GigasegError

CONNECT_SECONDS = 10


@contextmanager
def connected(scheduler: str | Client) -> Iterator[Client]:
    """A caller's own client stays open."""
    with ExitStack() as cleanup:
        with on_the_cluster():
            if isinstance(scheduler, str):
                # Dask would log a traceback before the error that says the same.
                cleanup.enter_context(silence_logging_cmgr(logging.CRITICAL))
                _check_answers(scheduler)
                scheduler = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
                cleanup.callback(scheduler.close)
            _check_versions(scheduler)
        yield scheduler


@contextmanager
def on_the_cluster() -> Iterator[None]:
    try:
        yield
    except GigasegError:
        raise
    except Exception as error:
        # Dask's errors have no common root, and a worker's own come back as they are.
        killed = isinstance(error, KilledWorker)
        cause = "several workers died on one block; is their memory short?" if killed else error
        raise EndsJob(
            f"The cluster failed ({type(error).__name__}: {' '.join(str(cause).split())[:300]}). "
            "Once it is mended, the same command continues."
        ) from error


def _check_answers(address: str) -> None:
    """A client would wait for ever on a port that is open but not Dask's, such as the dashboard."""

    async def kind() -> object:
        async with rpc(address, connection_args=Security().get_connection_args("client")) as peer:
            return (await peer.identity())["type"]

    try:
        # In a thread, since a notebook's own has an event loop already.
        with ThreadPoolExecutor(1) as thread:
            found = thread.submit(asyncio.run, asyncio.wait_for(kind(), CONNECT_SECONDS)).result()
    except Exception as error:
        found = str(error)[:200] or f"nothing in {CONNECT_SECONDS} seconds"
    if found != "Scheduler":
        raise GigasegError(
            f"No Dask scheduler answers at {address} (found: {found}). Start one with "
            "`dask scheduler`, and pass the address that it prints, such as tcp://HOST:8786."
        )


def _check_versions(client: Client) -> None:
    """Dask's own message for a missing library does not name it."""
    found = client.run(version, "gigaseg", on_error="return")
    try:
        found["The scheduler"] = client.run_on_scheduler(version, "gigaseg")
    except ImportError:
        found["The scheduler"] = None
    for where, theirs in found.items():
        if theirs != (ours := version("gigaseg")):
            has = f"gigaseg {theirs}" if isinstance(theirs, str) else "no gigaseg"
            raise EndsJob(f"{where} has {has}. Install gigaseg {ours} there, as here.")
