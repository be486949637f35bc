"""Starts Streamlit so that it listens on loopback alone and sends nothing out."""

import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from threading import Thread

from streamlit import net_util
from streamlit.web import bootstrap

from pipelines.errors import InputError
from search.record import Record

ADDRESS, FIRST_PORT = "127.0.0.1", 8501

# Passed as flags, so that they override the user's own Streamlit settings.
_OPTIONS = {
    "server.address": ADDRESS,
    "server.allowedHosts": [ADDRESS, "localhost"],  # against DNS rebinding
    "server.enableCORS": True,
    "server.enableXsrfProtection": True,
    "server.baseUrlPath": "",
    "server.headless": True,
    "server.fileWatcherType": "none",
    "browser.gatherUsageStats": False,
    "global.developmentMode": False,
    "logger.hideWelcomeMessage": True,
    "logger.level": "warning",
    "runner.magicEnabled": False,
    "client.toolbarMode": "minimal",
    "client.showErrorLinks": False,
    # Its CSV export does not escape class names that a spreadsheet would run as formulas.
    "client.disableDataExport": True,
    "theme.base": "light",
    "theme.font": "sans-serif",
    "theme.primaryColor": "#2563eb",
}


def serve(records: Mapping[str, Record], port: int | None, announce: Callable[[str], None]) -> None:
    """Runs until it is interrupted. Without a `port` it takes the first free one from 8501."""
    port = _free_port(port)
    # Streamlit asks a public service for this machine's address when another site's page calls.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    options = _OPTIONS | {"server.port": port}
    bootstrap.load_config_options(options)
    Thread(target=_prepare, args=[records], daemon=True).start()
    announce(f"http://{ADDRESS}:{port}")
    locations = [str(record.folder) for record in records.values()]
    bootstrap.run(str(Path(__file__).with_name("app.py")), False, locations, options)


def _prepare(records: Mapping[str, Record]) -> None:
    """Reads the first page's data while the browser loads."""
    from search.dashboard.following import current

    current(*next(iter(records.items()))).report  # noqa: B018


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else range(FIRST_PORT, FIRST_PORT + 100):
        try:
            socket.create_server((ADDRESS, port)).close()
        except OSError:
            continue
        return port
    raise InputError(
        f"Port {wanted or FIRST_PORT} is in use or not allowed. Choose another --port."
    )
