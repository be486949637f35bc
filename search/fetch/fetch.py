"""Shows a dataset's terms and size, then downloads the files that are missing."""

import json
from collections.abc import Callable
from pathlib import Path

import requests
from filelock import FileLock, Timeout
from rich import filesize, progress
from rich.console import Console

from pipelines.errors import InputError
from pipelines.keys import sha256_of
from pipelines.storage.files import replacing
from search.fetch.catalogue import CATALOGUE, Entry
from search.fetch.download import Remote, download
from search.fetch.unpack import safe_name, unpack

# Holds downloads under way and, for each finished one, a receipt that lists its files.
STATE = ".fetch"


def fetch_dataset(
    name: str, folder: Path, mirror: str | None, agrees: Callable[[], bool], console: Console
) -> Path:
    if name not in CATALOGUE:
        raise InputError(f"augtune cannot download {name}. It can fetch {', '.join(CATALOGUE)}.")
    entry, folder = CATALOGUE[name], folder.expanduser().absolute()
    address = mirror or entry.address
    try:
        remotes = entry.files(address)
    except requests.RequestException as error:
        raise InputError(f"Could not reach {address}: {error}") from None
    if not remotes or any(len(safe_name(remote.name, address).parts) > 1 for remote in remotes):
        raise InputError(f"{address} does not list the files of {name}.")
    missing = [remote for remote in remotes if not _is_unpacked(remote, folder)]
    size = filesize.decimal(sum(remote.size for remote in missing))
    console.print(f"{entry.credit}.\n{entry.terms}")
    console.print(f"{len(missing)} of {len(remotes)} files to fetch, {size}, into {folder}")
    if missing and not agrees():
        raise InputError("Nothing was downloaded.")
    (folder / STATE).mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / STATE / "lock", timeout=0):
            for remote in missing:
                _fetch_file(remote, entry, folder, console)
    except Timeout:
        raise InputError(f"Another fetch is writing to {folder}. Wait for it.") from None
    for file, expected in entry.sha256.items():
        if not (folder / file).is_file() or sha256_of(folder / file) != expected:
            console.print(f"Note: {file} is not the version that augtune was written for.")
    return folder


def _receipt(remote: Remote, folder: Path) -> Path:
    return folder / STATE / f"{remote.name}.receipt"


def _is_unpacked(remote: Remote, folder: Path) -> bool:
    if not _receipt(remote, folder).exists():
        return False
    receipt = json.loads(_receipt(remote, folder).read_text())
    files = [(folder / name, size) for name, size in receipt["files"].items()]
    intact = all(file.is_file() and file.stat().st_size == size for file, size in files)
    return intact and receipt["checksum"] == remote.checksum


def _fetch_file(remote: Remote, entry: Entry, folder: Path, console: Console) -> None:
    """Uses and keeps a copy that the user put in the folder. Deletes its own download once unpacked."""
    theirs, ours = folder / remote.name, folder / STATE / remote.name
    file = theirs if remote.matches(theirs) else ours
    is_archive = remote.name.endswith(".zip")
    if file == ours and not is_archive and theirs.exists():
        raise InputError(f"{theirs} differs from the published file. Move it away and fetch again.")
    if file == ours and not remote.matches(ours):
        columns = progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
        label = progress.TextColumn("{task.description}", markup=False)
        with progress.Progress(label, *columns, console=console) as bar:
            task = bar.add_task(remote.name, total=remote.size)
            download(remote, ours, lambda done: bar.update(task, completed=done))
    files = unpack(file, folder, entry.place) if is_archive else {remote.name: remote.size}
    if not is_archive:
        file.replace(theirs)
    with replacing(_receipt(remote, folder)) as draft:
        draft.write_text(json.dumps({"checksum": remote.checksum, "files": files}))
    ours.unlink(missing_ok=True)
