"""Loads pre-trained weights: published ones, robust checkpoints and users' files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.errors import InputError
from pipelines.keys import key_of, sha256_of
from pipelines.settings import RunSettings
from pipelines.settings.normalisation import Normalisation
from pipelines.storage import Location
from pipelines.storage.cache import build_once, local_path

if TYPE_CHECKING:
    from pipelines.models.classifier import Classifier

ROBUST_REPOSITORY = "madrylab/robust-imagenet-models"


@dataclass(frozen=True)
class Start:
    """The cached, validated backbone that a run starts from, and an optional note for the user."""

    file: Location
    note: str | None = None


def origin_of(settings: RunSettings) -> str:
    """A key that is the same for all settings for which `ready_made` returns the same weights."""
    source = settings.source
    epsilon = source.epsilon if source.kind == "robust" else None
    weights = source.kind, source.weights, source.path, epsilon, source.normalisation
    return key_of(_network(settings), weights)


def ready_made(
    settings: RunSettings,
    cache: Location,
    network_key: str | None = None,
    keep_default: bool = False,
) -> Start | None:
    """Caches and returns the pre-trained weights that `settings` name, or None for random weights.

    For a source model that augtune pre-trains, these are the weights that pre-training starts from.
    `network_key` is the hash of a custom network's code. With `keep_default`, a weights file's
    config does not change its normalisation.
    """
    source, file = settings.source, None
    if source.kind == "none" or (source.kind == "pretrain" and not source.weights):
        return None
    if source.kind in ("file", "robust") and source.path:
        file = Location(source.path)
        if source.kind == "robust" and file.suffix != ".ckpt":
            file /= _robust_name(settings)
        elif source.kind == "robust" and file.name != _robust_name(settings):
            raise InputError(
                f"source.path is {file.name}, but model and source.epsilon require "
                f"{_robust_name(settings)}. Give the folder that holds the checkpoints."
            )
        if not file.is_file():
            raise InputError(f"source.path: there is no file {file}.")
        origin = sha256_of(local_path(file))
    else:
        origin = _robust_name(settings) if source.kind == "robust" else _published_name(settings)
    normalisation, note = None, None
    if file and source.kind == "file":
        from pipelines.models.input_statistics import choose_normalisation  # imports torch

        choice = choose_normalisation(settings, file, keep_default)
        normalisation, note = None if choice.is_default else choice.normalisation, choice.note
    further = [str(part) for part in (network_key, normalisation) if part]
    target = cache / "sources" / f"{key_of(_network(settings), origin, *further)}.safetensors"
    build_once(target, lambda draft: _convert(settings, file, normalisation, draft))
    return Start(target, note)


def _network(settings: RunSettings) -> tuple[object, ...]:
    return settings.model, settings.model_args, settings.size


def _robust_name(settings: RunSettings) -> str:
    return f"{settings.model}_l2_eps{settings.source.epsilon:g}.ckpt"


def _published_name(settings: RunSettings) -> str:
    name = (settings.source.weights or settings.model).removeprefix("timm/")
    if settings.model == "small":
        raise InputError("model small has no published weights. Use a timm name such as resnet18.")
    if name.partition(".")[0] != settings.model:
        raise InputError(
            f"source.weights {name} are not for model {settings.model}. "
            "Give a timm name with its tag, such as model resnet18 with resnet18.tv_in1k."
        )
    return name


def _convert(
    settings: RunSettings, given: Location | None, normalisation: Normalisation | None, target: Path
) -> None:
    # torch is slow to import, and a driver whose sources are cached never needs it.
    from huggingface_hub import hf_hub_download

    from pipelines.models.weights import load_backbone, serialised
    from pipelines.models.zoo import model_for

    file = local_path(given) if given else None
    if file is None and settings.source.kind == "robust":
        with _downloading(f"{ROBUST_REPOSITORY}/{_robust_name(settings)}"):
            file = Path(hf_hub_download(ROBUST_REPOSITORY, _robust_name(settings)))
    if file:
        model = model_for(settings, 7, blank=True)
        load_backbone(model, settings.model, file)
    else:
        with _downloading(name := _published_name(settings)):
            model = _published_model(settings, name)
    if normalisation:
        for buffer, values in ((model.mean, normalisation.mean), (model.std, normalisation.std)):
            buffer.copy_(buffer.new_tensor(values).view_as(buffer))
    target.write_bytes(serialised(model.backbone()))


def _published_model(settings: RunSettings, name: str) -> "Classifier":
    from pipelines.models.initialisation import ZeroInitialisation
    from pipelines.models.zoo import build_model

    with ZeroInitialisation():
        model = build_model(settings.model, 2, settings.size, weights=name)
    # timm accepts a file that lacks a layer near the head. Such a layer cannot learn from zeros.
    matrices = (v for k, v in model.backbone().items() if k.endswith(".weight") and v.ndim > 1)
    if all(matrix.count_nonzero() for matrix in matrices):
        return model
    return build_model(settings.model, 2, settings.size, weights=name)


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub, its HTTP client and torch.hub each raise their own.
        raise InputError(
            f"Could not download the weights {name}: {str(error).strip().partition(chr(10))[0]}\n"
            "Check the connection, or download them elsewhere and give source.path."
        ) from None
