"""Reads the tensors in a user's weights file, without running any code from it."""

import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from pipelines.errors import InputError

# A checkpoint may keep the network under one of these keys.
_CONTAINERS = ("model", "state_dict", "model_state_dict")


def read_state_dict(file: Path) -> dict[str, Tensor]:
    with file.open("rb") as stream:
        start = stream.read(256)
    is_safetensors = start[8:9] == b"{"
    if not is_safetensors and start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise InputError(f"{file} is an HTML page, not weights. Download the file itself again.")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{file} is a Git LFS pointer, not weights. Run git lfs pull.")
    try:
        with warnings.catch_warnings(action="ignore"):
            content = (
                load_file(file) if is_safetensors else torch.load(file, "cpu", weights_only=True)
            )
    except Exception as error:  # A damaged archive raises many kinds.
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise InputError(
                f"{file} holds pickled code, which augtune never runs. If you trust it, load it "
                "yourself and save its state_dict() alone."
            ) from None
        raise InputError(
            f"{file} is neither safetensors nor a torch checkpoint, or is cut short. "
            "Download or save it again."
        ) from None
    for key in _CONTAINERS:
        if isinstance(content, Mapping) and isinstance(content.get(key), Mapping):
            content = content[key]
    if not isinstance(content, Mapping):
        raise InputError(f"{file} holds a {type(content).__name__}, not a state_dict.")
    return {str(key): value for key, value in content.items() if isinstance(value, Tensor)}
