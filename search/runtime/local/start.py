"""Starts a private Ray that listens on loopback only and contacts no other host.

A bare ``ray.init()`` listens on every interface, and asks the cloud metadata addresses where it is
even with usage statistics off. docs/architecture.md gives the reason for each setting here.
"""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from search.runtime.bundle import Code, bundle
from search.runtime.local.janitor import janitor
from search.runtime.ray_internals import force_local_settings

# One token for the whole process, because Ray keeps the first token that it reads.
_TOKEN = secrets.token_hex(32)
LOOPBACK_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Prestarted workers would inherit the temporary HOME, and so be discarded.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # The ranks of a source model would otherwise talk through the host's own address.
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
# Ray's sockets lie up to 70 bytes below its folder, and a socket's path may have 103 on macOS.
_LONGEST_TEMP_FOLDER = 15


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def loopback_only() -> Iterator[Path]:
    """Ray processes started in this block listen on loopback only. Yields a private folder for them."""
    short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_FOLDER
    with (
        tempfile.TemporaryDirectory(
            prefix="augtune-", dir=None if short else "/tmp", ignore_cleanup_errors=True
        ) as scratch,
        environment(LOOPBACK_SETTINGS | {"RAY_AUTH_TOKEN": _TOKEN}),
        janitor(Path(scratch)),
    ):
        force_local_settings()
        (Path(scratch) / "ray_bootstrap_config.yaml").write_text("{}")
        yield Path(scratch)


@contextmanager
def temporary_home(scratch: Path) -> Iterator[None]:
    """Points HOME at `scratch`, whose bootstrap file stops Ray's cloud metadata requests.

    It is also the current folder, which Ray puts on its workers' path, where a user's own
    `search.py` would hide this package.
    """
    with environment({"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()}), chdir(scratch):
        yield


@contextmanager
def local_ray(code: Code = (), **options: Any) -> Iterator[Path]:
    """Yields a scratch folder. Ray's processes end with this block, or with this process."""
    with loopback_only() as scratch, bundle(code) if code else nullcontext() as shipped:
        import ray

        workers: dict[str, Any] = {"env_vars": {"HOME": str(Path.home())}}
        if shipped:
            workers["working_dir"] = str(shipped)
        try:
            with temporary_home(scratch):
                ray.init(
                    "local",
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.CRITICAL,
                    runtime_env=workers,
                    _temp_dir=str(scratch),
                    **options,
                )
            yield scratch
        finally:
            ray.shutdown()
