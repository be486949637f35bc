"""Reads and writes weights. Nothing here runs code from a file or falls back to random weights."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import torch
from safetensors.torch import load, load_file, save
from torch import Tensor, nn

from pipelines.errors import InputError, listing
from pipelines.jobs import Job, weights_file
from pipelines.keys import seed_of
from pipelines.models.classifier import Classifier
from pipelines.models.files.state_dicts import read_state_dict
from pipelines.models.zoo import model_for
from pipelines.resources import Resources
from pipelines.storage import Location
from pipelines.storage.cache import build_once

# A checkpoint may have one of these prefixes before the names of the network's weights.
_PREFIXES = ("", "network.", "module.model.", "module.", "model.", "_orig_mod.")
# The weights whose shape depends on the size of the input have one of these in their names.
_POSITIONAL = ("pos_embed", "relative_position")
# Tensors beside the network's, in which a file may give its input's mean and standard deviation.
NORMALISATION_TENSORS = (
    ("mean", "std"),
    ("normalizer.new_mean", "normalizer.new_std"),
    ("module.normalizer.new_mean", "module.normalizer.new_std"),
)


def serialised(state: Mapping[str, Tensor]) -> bytes:
    return save({key: value.detach().cpu().contiguous() for key, value in state.items()})


def save_weights(state: Mapping[str, Tensor], target: Location) -> None:
    target.write_bytes(serialised(state))


def starting_model(job: Job, classes: int, resources: Resources) -> Classifier:
    """The job's network, with its initial weights loaded and the requested stages frozen."""
    torch.manual_seed(seed_of(job.seed, "weights"))
    # Fine-tuning starts from a random head, whose values depend on every draw before them.
    blank = bool(job.start) and job.settings.procedure.has_linear_head
    model = model_for(job.settings, classes, blank)
    if job.start:
        model.load_state_dict(model.state_dict() | load_file(resources.local(job.start)))
        model.freeze(job.settings.train.freeze if job.settings.procedure.trains_network else 0)
    return model


def save_with_backbone(
    head: Mapping[str, Tensor],
    write_backbone: Callable[[Path], object],
    key: str,
    folder: Location,
    run_id: str,
) -> None:
    """Saves `head` in the run's file, with a reference to the backbone, stored once under `key`."""
    build_once(folder / "backbones" / f"{key}.safetensors", write_backbone)
    state = {**head, "backbone": torch.tensor(list(key.encode()))}
    save_weights(state, weights_file(folder, run_id))


def run_weights(folder: Location, run_id: str) -> dict[str, Tensor]:
    """The full state of a verdict's run, including a shared backbone, for `load_trained`."""
    state = load(weights_file(folder, run_id).read_bytes())
    if "backbone" in state:
        key = bytes(state.pop("backbone").tolist()).decode()
        state |= load((folder / "backbones" / f"{key}.safetensors").read_bytes())
    return state


def load_backbone(model: Classifier, name: str, file: Path) -> None:
    """Loads all of `model` except its head from `file`, or raises with the mismatches."""
    state = read_state_dict(file)
    wanted = {
        key.removeprefix("network."): value
        for key, value in model.backbone().items()
        if key.startswith("network.") and not key.endswith("num_batches_tracked")
    }
    prefix = max(_PREFIXES, key=lambda prefix: sum(prefix + key in state for key in wanted))
    found = {key[len(prefix) :]: value for key, value in state.items() if key.startswith(prefix)}
    head = tuple(f"{layer}." for layer in model.head)
    found = _resampled(found, wanted, model.network)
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
            f"{file} does not fit {name}. Set `model` to the architecture of these weights:"
            + listing(faults, most=5)
        )
    model.network.load_state_dict({key: found[key] for key in wanted}, strict=False)
    if prefix == "network.":  # Saved by augtune, so it includes its normalisation.
        own = {k: state[k] for k in ("mean", "std") if k in state and state[k].numel() == 3}
        model.load_state_dict({k: v.reshape(3, 1, 1) for k, v in own.items()}, strict=False)


def _resampled(
    found: dict[str, Tensor], wanted: Mapping[str, Tensor], network: nn.Module
) -> dict[str, Tensor]:
    """A transformer's weights with their position embedding fitted to `network`, by timm's code.

    That code also reads DINOv2's original files, which have a `mask_token`. Weights that differ in
    any other shape are for another architecture, and are returned as they are.
    """
    family = type(network).__module__
    convert = getattr(sys.modules.get(family), "checkpoint_filter_fn", None)
    misfits = [key for key in wanted if key in found and found[key].shape != wanted[key].shape]
    only_positions = all(any(part in key for part in _POSITIONAL) for key in misfits)
    is_needed = bool(misfits) or "mask_token" in found
    if family.startswith("timm.") and convert and is_needed and only_positions:
        with suppress(RuntimeError, KeyError, IndexError, ValueError, AssertionError):
            return convert(dict(found), network)
    return found
