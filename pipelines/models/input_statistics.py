"""Finds out which normalisation the weights in a user's file were trained with."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from pipelines.errors import InputError, listing
from pipelines.factories import is_factory
from pipelines.models.files.checkpoint_formats import is_legacy, read_legacy, read_zip
from pipelines.models.files.restricted_pickle import CheckpointError, StoredTensor
from pipelines.models.files.state_dicts import read_state_dict
from pipelines.models.weights import NORMALISATION_TENSORS
from pipelines.models.zoo import model_for
from pipelines.settings import RunSettings
from pipelines.settings.normalisation import IMAGENET, NAMED, Normalisation, parse_normalisation
from pipelines.storage import Location
from pipelines.storage.cache import local_path

# What timm, transformers and OpenCLIP save beside a model's weights.
CONFIG_FILES = ("preprocessor_config.json", "config.json", "open_clip_config.json")
_PAIRS = (("image_mean", "image_std"), ("pixel_mean", "pixel_std"), ("mean", "std"))
# The sections of a config, or of a checkpoint, that may hold one of the pairs.
_SECTIONS = (
    *("pretrained_cfg", "default_cfg", "data_config", "preprocess_cfg", "data_preprocessor"),
    *("config", "cfg", "args", "hyper_parameters", "hparams", "meta", "normalize"),
)
_ADVICE = f"Set source.normalisation to {', '.join(NAMED)}, or MEAN / STD"


@dataclass(frozen=True)
class NormalisationChoice:
    normalisation: Normalisation
    # Whether it equals what would be used without reading any config: the buffers in a file that
    # augtune saved, or else the normalisation of the architecture's default weights.
    is_default: bool
    note: str | None = None


def choose_normalisation(
    settings: RunSettings, file: Location, keep_default: bool = False
) -> NormalisationChoice:
    """Chooses the input normalisation for a weights file.

    In order of priority, it comes from the setting, the file itself, the configs beside the file,
    or the architecture. `keep_default` is for a sweep started by version 0.1.0, whose runs all used
    the default.
    """
    path, published = local_path(file), _published(settings.model)
    tensors = read_state_dict(path)
    is_ours = any(key.startswith("network.") for key in tensors) and all(
        key in tensors and tensors[key].numel() == 3 for key in ("mean", "std")
    )
    default = next(iter(published.values()), IMAGENET)
    if is_ours:
        default = _checked(tensors["mean"], tensors["std"], file.name)
    if given := settings.source.normalisation:
        chosen = parse_normalisation(given)
        return NormalisationChoice(chosen, chosen == default)
    if is_ours:
        return NormalisationChoice(default, True)
    try:
        stated = _in_tensors(tensors, settings, file) or _in_file(path, file)
        stated = stated or _in_sibling_configs(file, settings.model)
    except InputError:
        if not keep_default:
            raise
        stated = None
    if stated and not keep_default:
        found, where = stated
        note = f"{file.name} is normalised with {found}, which {where} states."
        return NormalisationChoice(found, found.is_close(default), note)
    if stated and stated[0].is_close(default):
        return NormalisationChoice(default, True)
    agreeing = sum(default.is_close(other) for other in published.values())
    is_unanimous = agreeing == len(published)
    is_safe = is_unanimous or (default == IMAGENET and 2 * agreeing >= len(published))
    if keep_default and (stated or not is_safe):
        doubt = (
            f"{stated[1]} states {stated[0]}"
            if stated
            else "its weights may need a different normalisation"
        )
        return NormalisationChoice(
            default,
            True,
            f"This sweep was started by augtune 0.1.0, so it keeps normalising {file.name} with "
            f"{default}, although {doubt}. To change that, set source.normalisation and another "
            "--out.",
        )
    if not is_safe:
        tags: dict[str, list[str]] = {}
        for tag, own in published.items():
            tags.setdefault(str(own), []).append(tag)
        raise InputError(
            f"{file} does not say how its input is normalised, and the published weights of "
            f"{settings.model} use different normalisations. {_ADVICE}, or put the weights' "
            "config.json beside the file. The published weights have:"
            + listing([f"{name}: {', '.join(own)}" for name, own in tags.items()])
        )
    if is_unanimous and default == IMAGENET:
        return NormalisationChoice(default, True)
    return NormalisationChoice(
        default,
        True,
        f"{file.name} does not say how its input is normalised, so {default} is used, as for "
        f"{agreeing} of the {len(published)} published weights of {settings.model}. "
        "If it was trained with another, set source.normalisation.",
    )


def _published(model: str) -> dict[str, Normalisation]:
    """The normalisation of each published timm tag, default first. Empty for other networks."""
    if model in ("small", "alexnet") or is_factory(model):
        return {}
    import timm

    tagged = [name for name in timm.list_pretrained() if name.startswith(f"{model}.")]
    configs = filter(None, map(timm.get_pretrained_cfg, (model, *tagged)))
    return {c.tag or model: Normalisation.of(c.mean, c.std) for c in configs}


def _in_tensors(
    tensors: Mapping[str, Tensor], settings: RunSettings, file: Location
) -> tuple[Normalisation, str] | None:
    for mean, std in NORMALISATION_TENSORS:
        if mean in tensors and std in tensors:
            # A user's network that has these buffers applies them itself.
            own = model_for(settings, 7).network.state_dict() if is_factory(settings.model) else {}
            if mean not in own and mean.removeprefix("module.") not in own:
                return _checked(tensors[mean], tensors[std], file.name), f"its tensor {mean}"
    return None


def _in_file(path: Path, file: Location) -> tuple[Normalisation, str] | None:
    """The normalisation in safetensors metadata, or in the config saved inside a checkpoint."""
    with suppress(CheckpointError, SafetensorError, zipfile.BadZipFile), path.open("rb") as stream:
        start = stream.read(512)
        if start[8:9] == b"{":
            with safe_open(path, "pt") as content:
                found = _in_config(content.metadata(), f"the metadata of {file.name}")
        else:
            saved = read_legacy(stream) if is_legacy(start) else read_zip(zipfile.ZipFile(stream))
            found = _in_config(saved.content, f"the config in {file.name}", saved.tensor)
        return found
    return None


def _in_sibling_configs(file: Location, model: str) -> tuple[Normalisation, str] | None:
    found = []
    for config in (folder / name for folder in _folders_of(file) for name in CONFIG_FILES):
        text = config.read_bytes() if config.is_file() else b"{}"
        try:
            content = json.loads(text)
        except (ValueError, RecursionError):
            if b"mean" in text:
                raise InputError(f"{config} is not valid JSON. Repair it. Or: {_ADVICE}.") from None
            continue
        if not _is_for_another_network(content, model) and (
            own := _in_config(content, config.name)
        ):
            found.append(own)
    if not all(own.is_close(found[0][0]) for own, _ in found):
        raise InputError(
            f"The configs beside {file} disagree on its normalisation. {_ADVICE}:"
            + listing([f"{where}: {own}" for own, where in found])
        )
    return found[0] if found else None


def _folders_of(file: Location) -> Iterator[Location]:
    """The folders to search for configs.

    In Hugging Face's cache a path resolves to a blob, and the configs are beside the links to it.
    """
    if file.is_remote or file.parent.name != "blobs":
        yield file.parent
        return
    links = sorted(Path(file).parents[1].glob("snapshots/**/*"))
    yield from (Location(link.parent) for link in links if link.resolve() == Path(file).resolve())


def _is_for_another_network(config: object, model: str) -> bool:
    """timm's config names its network. A DeiT's weights fit the ViT of the same size."""
    name = config.get("architecture") if isinstance(config, dict) else None
    if not isinstance(name, str) or is_factory(model):
        return False
    return name.replace("deit_", "vit_") != model.replace("deit_", "vit_")


def _in_config(
    config: object, where: str, read_tensor: Any = None, depth: int = 3
) -> tuple[Normalisation, str] | None:
    if isinstance(config, str):  # safetensors' metadata holds only text.
        with suppress(ValueError, RecursionError):
            config = json.loads(config)
    if not isinstance(config, Mapping):
        return None
    if (found := _read_mean_and_std(config, where, read_tensor)) is not None:
        return found, where
    inner = (_in_config(config.get(k), where, read_tensor, depth - 1) for k in _SECTIONS if depth)
    return next(filter(None, inner), None)


def _read_mean_and_std(
    config: Mapping[Any, Any], where: str, read_tensor: Any
) -> Normalisation | None:
    # transformers first multiplies pixels from 0 to 255 by `rescale_factor`, if `do_rescale`.
    factor = 1 if config.get("do_rescale") is False else config.get("rescale_factor")
    scale = 255 * factor if isinstance(factor, int | float) and 0 < factor <= 1 else None
    if config.get("do_normalize") is False:
        return _checked(0, 1, where, scale)
    for keys in _PAIRS:
        mean, std = (
            read_tensor(value) if isinstance(value, StoredTensor) else value
            for value in map(config.get, keys)
        )
        # A single number under "mean" could be something else, such as an accuracy.
        if mean is not None and std is not None and not (keys[0] == "mean" and _is_number(mean)):
            return _checked(mean, std, where, scale)
    return None


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return False
    return True


def _checked(mean: Any, std: Any, where: str, scale: float | None = None) -> Normalisation:
    """Validates `mean` and `std`, and rescales them for pixels in [0, 1].

    `scale` is the maximum pixel value that they assume. By default it is inferred as 1 or 255.
    """
    mean, std = (v.flatten()[:4].tolist() if isinstance(v, Tensor) else v for v in (mean, std))
    try:
        found = Normalisation.of(mean, std)
    except ValueError as error:
        raise InputError(f"The normalisation in {where} {error}. {_ADVICE}.") from None
    scale = scale or (255 if max(found.mean) > 1 else 1)
    found = Normalisation(*(tuple(v / scale for v in part) for part in (found.mean, found.std)))
    return next((known for known in NAMED.values() if known.is_close(found)), found)
