"""Joins a Ray cluster that is already running, as its driver."""

import json
import logging
import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pipelines.errors import InputError
from search.runtime.bundle import Code, bundle

TOKEN_ADVICE = (
    "Put the cluster's token in ~/.ray/auth_token or in RAY_AUTH_TOKEN. For a cluster that has "
    "none, set RAY_AUTH_MODE=disabled."
)


def is_connected() -> bool:
    """Whether the program that calls augtune has a Ray of its own."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def refuse_credentials(address: str) -> None:
    if re.search("[@?]", address):
        raise InputError(f"--address takes no user, password or query. {TOKEN_ADVICE}")


def check_address(address: str) -> None:
    """Fails fast on a bad address. Ray itself would retry an unreachable one for many minutes."""
    refuse_credentials(address)
    if is_connected():
        raise InputError("This program is already connected to Ray. Leave the address out.")
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(
            f"--address is {address}, and should be auto or the head's HOST:PORT, given on one of "
            "the cluster's nodes. From elsewhere, use `augtune submit --address http://HOST:8265`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=30).close()
    except OSError as error:
        raise InputError(
            f"No Ray answers at {address} ({error.strerror or error}). Check --address, and that "
            "the cluster is up."
        ) from None


@contextmanager
def cluster_connection(address: str, code: Code) -> Iterator[None]:
    """Connects to the cluster and uploads this process's code, so that workers run the same version."""
    import ray
    from ray.exceptions import AuthenticationError

    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}
    with ExitStack() as stack:
        # A submitted job already has its code.
        if not job.get("runtime_env", {}).get("working_dir"):
            options["runtime_env"] = {"working_dir": str(stack.enter_context(bundle(code)))}
        stack.callback(ray.shutdown)
        try:
            ray.init(address, **options)
        except AuthenticationError:
            raise InputError(f"The cluster needs a valid token. {TOKEN_ADVICE}") from None
        except (ConnectionError, RuntimeError) as error:
            raise InputError(
                f"Cannot join the cluster at {address}: {str(error).strip()}\nRun this on one of "
                "its nodes, with the same Python and Ray, or use `augtune submit`."
            ) from None
        yield
