"""Checks before the first trial that every network and transform can be built and run."""

from pipelines.errors import InputError
from pipelines.factories import build_module
from pipelines.keys import key_of
from pipelines.settings import RunSettings


def check_runs(variants: list[RunSettings]) -> None:
    runs = variants + [s.for_pretraining() for s in variants if s.source.kind == "pretrain"]
    # `small` takes every allowed size, so the usual quick sweep need not wait for torch's import.
    networks = {
        key_of(s.model, s.model_args, s.size, s.method, s.train.freeze, s.probe.layer): s
        for s in runs
        if s.model != "small" or s.train.freeze or s.probe.layer
    }
    for settings in networks.values():
        from pipelines.models.zoo import check_model

        check_model(settings)
    for settings in {key_of(s.transform, s.transform_args): s for s in runs}.values():
        if settings.transform:
            _check_transform(settings.transform, settings)


def _check_transform(name: str, settings: RunSettings) -> None:
    import torch

    batch = torch.rand(2, 3, settings.size, settings.size)
    try:
        result = build_module(name, arguments=settings.transform_args)(batch.clone())
    except InputError:
        raise
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"The transform {name} failed on a batch: {error!r}") from None
    if (
        not isinstance(result, torch.Tensor)
        or result.shape[:2] != (2, 3)
        or result.dtype != batch.dtype
    ):
        raise InputError(f"The transform {name} should map a float batch (B, 3, H, W) to another.")
