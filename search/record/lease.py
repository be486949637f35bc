"""A write lock for a record in a bucket. Buckets have no locks, so the holder renews a file."""

import secrets
import threading
import time
from contextlib import suppress
from typing import Self

from pipelines.errors import InputError
from pipelines.storage import Location

RENEW_SECONDS = 3.0
# A lease that is not renewed for this long belongs to a dead driver. The waiting process times this
# itself, so clocks on different machines need not agree.
EXPIRY_SECONDS = 15.0
SETTLE_SECONDS = 1.0


class Lease:
    def __init__(self, file: Location, busy_message: str) -> None:
        self.file, self.busy_message = file, busy_message
        self.owner, self.renewed = secrets.token_hex(8).encode(), 0.0
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> Self:
        held, deadline = self._content(), time.monotonic() + EXPIRY_SECONDS
        while held and time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 6)
            if (now := self._content()) not in (held, b""):
                raise InputError(self.busy_message)
            held = now
        self._write()
        time.sleep(SETTLE_SECONDS)  # If two drivers start together, the later write wins.
        self._renew()
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        with suppress(OSError), self._lock:
            if self._content().startswith(self.owner):
                self.file.remove()

    def confirm(self) -> None:
        """Call before each write: after an outage or a pause, another driver may hold it."""
        if time.monotonic() - self.renewed > EXPIRY_SECONDS / 2:
            self._renew()

    def _keep_renewing(self) -> None:
        while not self._ended.wait(RENEW_SECONDS):
            with suppress(OSError, InputError):  # `confirm` raises before the next write.
                self._renew()

    def _renew(self) -> None:
        with self._lock:
            if self._ended.is_set():
                return
            if not self._content().startswith(self.owner):
                raise InputError(self.busy_message)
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
