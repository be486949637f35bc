"""Runs any job on this process's share of the machine."""

from collections.abc import Iterator
from pkgutil import resolve_name

import torch

from pipelines.datasets import Dataset
from pipelines.factories import unpack
from pipelines.jobs import Epoch, Job, Outcome, Pretraining
from pipelines.models.devices import device_for
from pipelines.models.memory import keep_freed_memory
from pipelines.resources import Resources
from pipelines.training.pretrain import pretrain


def configure_worker(job: Job, resources: Resources) -> None:
    settings = job.settings
    keep_freed_memory((settings.method, settings.model, settings.size, settings.train.batch_size))
    torch.set_num_threads(resources.threads)
    torch.backends.cudnn.benchmark = True
    if job.code:
        unpack(job.code)


def execute(job: Job, dataset: Dataset, resources: Resources) -> Iterator[Epoch | Outcome]:
    """Runs the job, yielding each epoch as it ends and an outcome for each of its runs."""
    configure_worker(job, resources)
    if isinstance(job, Pretraining):
        return pretrain(job, dataset, resources)
    return resolve_name(job.settings.procedure.runner)(job, dataset, resources)


def device_name(resources: Resources) -> str:
    device = device_for(resources)
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return "cpu"
