"""The right to write a record in a bucket, which has no locks: a file that its holder renews."""

import secrets
import threading
import time
from contextlib import suppress
from typing import Self

from pipelines.errors import InputError
from pipelines.storage import Location

RENEW_SECONDS = 3.0
# A lease that nobody renews for this long is a dead driver's. No two clocks are compared.
EXPIRY_SECONDS = 15.0
SETTLE_SECONDS = 1.0


class Lease:
    def __init__(self, file: Location, refusal: str) -> None:
        self.file, self.refusal = file, refusal
        self.owner, self.renewed = secrets.token_hex(8).encode(), 0.0
        self._turn, self._ended = threading.Lock(), threading.Event()
        self._renewer = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> Self:
        held, deadline = self._content(), time.monotonic() + EXPIRY_SECONDS
        while held and time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 6)
            if (now := self._content()) not in (held, b""):
                raise InputError(self.refusal)
            held = now
        self._write()
        time.sleep(SETTLE_SECONDS)  # Of two that began together, the later writer remains.
        self._renew()
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        with suppress(OSError), self._turn:
            if self._content().startswith(self.owner):
                self.file.remove()

    def confirm(self) -> None:
        """Before a write. After an outage or a pause, another driver may have taken over."""
        if time.monotonic() - self.renewed > EXPIRY_SECONDS / 2:
            self._renew()

    def _keep(self) -> None:
        while not self._ended.wait(RENEW_SECONDS):
            with suppress(OSError, InputError):  # The next write finds out.
                self._renew()

    def _renew(self) -> None:
        with self._turn:
            if self._ended.is_set():
                return
            if not self._content().startswith(self.owner):
                raise InputError(self.refusal)
            self._write()

    def _write(self) -> None:
        began = time.monotonic()
        self.file.write_bytes(self.owner + secrets.token_hex(8).encode())
        self.renewed = began

    def _content(self) -> bytes:
        try:
            return self.file.read_bytes()
        except FileNotFoundError:
            return b""
