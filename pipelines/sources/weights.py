"""Reads and writes weights. Nothing here runs code from a file or falls back to random weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors.torch import load, save
from torch import Tensor

from pipelines.cache import build_once
from pipelines.classifier import Classifier
from pipelines.errors import InputError, listing
from pipelines.jobs import weights_file
from pipelines.sources.state_dicts import read_state_dict
from pipelines.storage import Place

if TYPE_CHECKING:
    from pipelines.svm import Svm

# A checkpoint may have one of these prefixes before the names of the network's weights.
_PREFIXES = ("", "network.", "module.model.", "module.", "model.", "_orig_mod.")
# Tensors beside the network's, in which a file may give its input's mean and standard deviation.
NORMALISATION_TENSORS = (
    ("mean", "std"),
    ("normalizer.new_mean", "normalizer.new_std"),
    ("module.normalizer.new_mean", "module.normalizer.new_std"),
)


def serialised(state: Mapping[str, Tensor]) -> bytes:
    return save({key: value.detach().cpu().contiguous() for key, value in state.items()})


def save_weights(state: Mapping[str, Tensor], target: Place) -> None:
    target.write_bytes(serialised(state))


def save_probe(model: Classifier, key: str, svm: "Svm", folder: Place, run_id: str) -> None:
    """The run's file names its backbone, which is kept once for all the runs that share it."""
    backbone = folder / "backbones" / f"{key}.safetensors"
    build_once(backbone, lambda draft: draft.write_bytes(serialised(model.backbone())))
    state = {"probe.weight": svm.weight, "probe.bias": svm.bias, "backbone": list(key.encode())}
    save_weights({k: torch.tensor(v) for k, v in state.items()}, weights_file(folder, run_id))


def run_weights(folder: Place, run_id: str) -> dict[str, Tensor]:
    """All that `load_trained` needs of a verdict's run."""
    state = load(weights_file(folder, run_id).read_bytes())
    if "backbone" in state:
        key = bytes(state.pop("backbone").tolist()).decode()
        state |= load((folder / "backbones" / f"{key}.safetensors").read_bytes())
    return state


def load_backbone(model: Classifier, name: str, file: Path) -> None:
    """Fills all of `model` but its head from `file`, or says why the file does not fit."""
    state = read_state_dict(file)
    wanted = {
        key.removeprefix("network."): value
        for key, value in model.backbone().items()
        if key.startswith("network.") and not key.endswith("num_batches_tracked")
    }
    prefix = max(_PREFIXES, key=lambda prefix: sum(prefix + key in state for key in wanted))
    found = {key[len(prefix) :]: value for key, value in state.items() if key.startswith(prefix)}
    head = tuple(f"{layer}." for layer in model.head)
    allowed = set(model.network.state_dict()).union(*NORMALISATION_TENSORS)
    faults = [f"{key} is missing" for key in wanted if key not in found]
    for key, value in found.items():
        if key in wanted and value.shape != wanted[key].shape:
            faults.append(f"{key} is {tuple(value.shape)}, not {tuple(wanted[key].shape)}")
        elif key in wanted and not value.isfinite().all():
            faults.append(f"{key} is not finite")
        elif key not in allowed and not key.startswith(head):
            faults.append(f"{key} is not part of the network")
    if faults:
        raise InputError(
            f"{file} does not fit {name}. Set `model` to the network that it was trained as:"
            + listing(faults, most=5)
        )
    model.network.load_state_dict({key: found[key] for key in wanted}, strict=False)
    if prefix == "network.":  # One of ours, which carries its normalisation.
        own = {k: state[k] for k in ("mean", "std") if k in state and state[k].numel() == 3}
        model.load_state_dict({k: v.reshape(3, 1, 1) for k, v in own.items()}, strict=False)
