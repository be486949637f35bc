"""The public datasets: their download addresses, terms of use and file layouts."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import requests

from pipelines.datasets.readers.c_ccm import ANNOTATIONS
from pipelines.datasets.readers.rgbd import TRIALS
from pipelines.errors import InputError
from search.fetch.download import TIMEOUT, Remote


@dataclass(frozen=True)
class Entry:
    credit: str
    terms: str
    address: str
    files: Callable[[str], list[Remote]]  # from the address or a mirror's
    place: Callable[[PurePosixPath], PurePosixPath] = lambda member: member
    sha256: dict[str, str] = field(default_factory=dict)  # of unpacked files, where published


def _zenodo_files(address: str) -> list[Remote]:
    """Asks Zenodo for the list of files, since files that are separate today may be zipped later."""
    response = requests.get(address, timeout=TIMEOUT)
    response.raise_for_status()
    try:
        return [
            Remote(file["key"], file["links"]["self"], int(file["size"]), file["checksum"])
            for file in response.json()["files"]
            if re.match("c_ccm_(annotations|rgb)|readme|licen[cs]e", file["key"], re.IGNORECASE)
        ]
    except ValueError, KeyError, TypeError:
        raise InputError(f"{address} did not answer with a Zenodo record.") from None


def _files_at(*names: str) -> Callable[[str], list[Remote]]:
    """For files without a published checksum. A zip's own checksums are verified on unpacking."""

    def files(address: str) -> list[Remote]:
        found = []
        for name in names:
            url, plain = f"{address.rstrip('/')}/{name}", {"Accept-Encoding": "identity"}
            with requests.get(url, headers=plain, stream=True, timeout=TIMEOUT) as response:
                response.raise_for_status()
                size = response.headers.get("Content-Length", "")
                if not size.isdigit() or "html" in response.headers.get("Content-Type", ""):
                    raise InputError(f"{url} is not the file: it may have moved. Give --mirror.")
                found.append(Remote(name, url, int(size), None))
        return found

    return files


def _c_ccm_place(member: PurePosixPath) -> PurePosixPath:
    if re.fullmatch(r"[0-9]{6}\.png", member.name):
        return PurePosixPath("rgb", member.name)
    return PurePosixPath(member.name) if member.name == ANNOTATIONS else member


CATALOGUE = {
    "c-ccm": Entry(
        credit="C-CCM, by Modas, Xompero, Sanchez-Matilla, Frossard and Cavallaro",
        terms="Treat it as for non-commercial use. Its licence: https://zenodo.org/records/4642577",
        address="https://zenodo.org/api/records/4642577",
        files=_zenodo_files,
        place=_c_ccm_place,
        sha256={ANNOTATIONS: "db24de486e1d4e3c37fe592cd76598e202d2165818a2d91d2e1d8d1166f82bfd"},
    ),
    "rgbd": Entry(
        credit="The Washington RGB-D Object dataset, by Lai, Bo, Ren and Fox",
        terms="Treat it as for non-commercial use. Its terms: https://rgbd-dataset.cs.washington.edu",
        address="https://rgbd-dataset.cs.washington.edu/dataset/rgbd-dataset_eval",
        files=_files_at("rgbd-dataset_eval.zip", TRIALS),
    ),
    "icub": Entry(
        credit="Hello iCubWorld, by Fanello, Ciliberto, Natale and Metta",
        terms="Treat it as for research use, and cite its authors.",
        address="http://www.icub.org/download/datasets",
        files=_files_at("iCubWorld1.0.zip"),
    ),
}
