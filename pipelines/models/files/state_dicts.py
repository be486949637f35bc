"""Reads the tensors in a user's weights file, without running any code from it."""

import pickle
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from pipelines.errors import InputError
from pipelines.models.files.checkpoint_formats import Checkpoint, is_legacy, read_legacy, read_zip
from pipelines.models.files.restricted_pickle import CheckpointError, Skipped, StoredTensor

# A checkpoint may keep the network under one of these keys.
_CONTAINERS = ("model", "state_dict", "model_state_dict")
_SAVE_AGAIN = "If you trust it, load it yourself and save its state_dict() alone."


def read_state_dict(file: Path) -> dict[str, Tensor]:
    """The network's tensors, on the CPU. Whatever else the file holds is left out."""
    try:
        with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            start = stream.read(512)
            if start[8:9] == b"{":
                return _from_safetensors(file)
            if start.startswith(b"PK\x03\x04"):
                return _from_zip(stream)
            if is_legacy(start):
                return _from_checkpoint(read_legacy(stream))
            raise CheckpointError(_describe_other_format(start))
    except CheckpointError as error:
        raise InputError(f"{file} {error}") from None
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror or error}.") from None


def _from_safetensors(file: Path) -> dict[str, Tensor]:
    try:
        return load_file(file)
    except SafetensorError as error:
        raise CheckpointError(
            f"is cut short, or is not valid safetensors ({error}). Download or save it again."
        ) from None


def _from_zip(stream: IO[bytes]) -> dict[str, Tensor]:
    try:
        archive = zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise CheckpointError(
            "is cut short, or damaged at its end. Download or save it again."
        ) from None
    parts = {name.partition("/")[2] for name in archive.namelist()}
    if "data.pkl" not in parts:
        raise CheckpointError(
            "is a zip archive that torch.save did not write. If the weights are in it, unpack it."
        )
    if "constants.pkl" in parts:
        raise CheckpointError(f"is a TorchScript program, which augtune never runs. {_SAVE_AGAIN}")
    try:
        stream.seek(0)
        content = torch.load(stream, "cpu", weights_only=True)
    except pickle.UnpicklingError:  # It holds more than tensors and plain values.
        return _from_checkpoint(read_zip(archive))
    except Exception as error:  # A damaged archive can raise many types of exception.
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise CheckpointError(f"cannot be loaded by PyTorch: {reason}") from None
    return {str(k): value for k, value in _network_in(content).items() if isinstance(value, Tensor)}


def _from_checkpoint(checkpoint: Checkpoint) -> dict[str, Tensor]:
    entries = _network_in(checkpoint.content)
    stored = {str(key): value for key, value in entries.items() if isinstance(value, StoredTensor)}
    for key, value in entries.items():
        if isinstance(value, Skipped) and "._rebuild_" in value.name:
            raise CheckpointError(
                f"holds {key!r} as a special kind of tensor ({value.name!r}), which augtune "
                "cannot read. Save the weights as ordinary dense tensors."
            )
        # With no weights beside it, this object is presumably the network.
        if isinstance(value, Skipped) and not stored:
            raise _pickled_code(value)
    return {key: checkpoint.tensor(value) for key, value in stored.items()}


def _network_in(content: Any) -> Mapping[Any, Any]:
    for key in _CONTAINERS:
        if isinstance(content, Mapping) and isinstance(content.get(key), Mapping):
            content = content[key]
    if isinstance(content, Skipped):
        raise _pickled_code(content)
    if not isinstance(content, Mapping):
        kind = "Tensor" if isinstance(content, StoredTensor) else type(content).__name__
        raise CheckpointError(f"holds a {kind}, not a state_dict.")
    for key in _CONTAINERS:
        if isinstance(content.get(key), Skipped):
            raise _pickled_code(content[key])
    return content


def _pickled_code(found: Skipped) -> CheckpointError:
    return CheckpointError(
        f"holds pickled code ({found.name!r}) in place of a state_dict, and augtune never runs "
        f"code from a file. {_SAVE_AGAIN}"
    )


def _describe_other_format(start: bytes) -> str:
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "is an HTML page, not weights. Download the file itself again."
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not weights. Run git lfs pull."
    if len(start) < 24:
        return f"is cut short: it has only {len(start)} bytes. Download or save it again."
    if start[257:262] == b"ustar":
        return (
            "is a tar archive. If the weights are in it, unpack it. If it is a checkpoint in the "
            f"tar format of PyTorch 0.1, it cannot be read safely. {_SAVE_AGAIN}"
        )
    if start.startswith(b"\x1f\x8b"):
        return "is compressed with gzip. Unpack it first."
    if start.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return f"is a pickle that torch.save did not write. {_SAVE_AGAIN}"
    return "is neither safetensors nor a PyTorch checkpoint."
