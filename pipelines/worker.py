"""Runs any job on this process's share of the machine."""

from collections.abc import Iterator

import torch

from pipelines.datasets import Dataset
from pipelines.factories import unpack
from pipelines.finetune import finetune
from pipelines.fitting import device_for
from pipelines.jobs import Epoch, Job, Outcome, Pretraining, Resources, Training
from pipelines.memory import keep_freed_memory
from pipelines.sources.pretrain import pretrain


def take_up(job: Job, resources: Resources) -> None:
    settings = job.settings
    keep_freed_memory((settings.method, settings.model, settings.size, settings.train.batch_size))
    torch.set_num_threads(resources.threads)
    torch.backends.cudnn.benchmark = True
    if job.code:
        unpack(job.code)


def execute(job: Job, dataset: Dataset, resources: Resources) -> Iterator[Epoch | Outcome]:
    """The job's epochs as they end, and an outcome for each of its runs."""
    take_up(job, resources)
    if isinstance(job, Pretraining):
        return pretrain(job, dataset, resources)
    assert isinstance(job, Training)
    if job.settings.method == "probe":
        from pipelines.probe import probe  # scikit-learn is slow to import

        return probe(job, dataset, resources)
    return finetune(job, dataset, resources)


def device_name(resources: Resources) -> str:
    device = device_for(resources)
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return "cpu"
