"""Without Ray: a trial of C-CCM's size beside the usual script, and the best `trials_per_gpu`."""

import multiprocessing
import tempfile
import time
from pathlib import Path

import psutil
import torch

from pipelines import worker
from pipelines.jobs import Epoch
from pipelines.resources import Resources
from search.engine.planner import Planner
from search.record import Record
from tests.benchmarks import usual_script
from tests.benchmarks.jpegs import write_jpegs
from tests.support import prepared

BATCH, RATE, ZOOM = 64, 0.01, 1.5
PAPER_EPOCHS = 50
# The training and the shifted images, their size, the epochs timed, and the trials at once.
SIZES = {"full": (7668, 1000, 224, 4, (1, 2, 3, 4, 6)), "tiny": (64, 16, 32, 2, (1, 2))}


def our_epochs(content, folder, device, sharers=1, together=None):
    """Each epoch's seconds. The first has everything before it, but for preparing the images."""
    inputs = prepared(content)
    policies = dict.fromkeys(inputs.data.splits, {})  # noqa: RUF024
    (plan,) = Planner(inputs, Record(folder).folder).plans(policies, 0, "search", 0)
    resources = Resources(gpu_share=0 if device == "cpu" else 1 / sharers)
    if together:
        together.wait(600)
    events = worker.execute(plan.job, inputs.data.datasets[plan.job.dataset], resources)
    return laps(event for event in events if isinstance(event, Epoch))


def laps(epochs):
    times = [time.perf_counter(), *(time.perf_counter() for _ in epochs)]
    return torch.tensor(times, dtype=torch.float64).diff().tolist()


def whole_trial(seconds):
    """The first epoch, which warms up, and the paper's other 49 at the pace of the rest."""
    return seconds[0] + (PAPER_EPOCHS - 1) * sum(seconds[1:]) / len(seconds[1:])


def main(options):
    if options.device == "cpu" and options.size == "full":
        print("There is no GPU. With --size tiny, this runs on the CPU.")
        return
    train, shifted, size, epochs, counts = SIZES[options.size]
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as name, context.Manager() as manager:
        top, shared = Path(name), {"model": "resnet18", "image_size": size}
        training = {"epochs": epochs, "batch_size": BATCH, "lr": RATE}
        content = shared | {"data": [write_jpegs(top, train, shifted)], "cache": str(top / "cache")}
        content |= {"protocol": "paper", "train": training}
        content |= {"prime": {"depth": 3}, "zoom": {"max": ZOOM}}
        prepared(content)
        print(
            f"ResNet-18 on {train} + {shifted} images, scaled from {epochs} to {PAPER_EPOCHS} epochs"
        )
        each = {}
        for count in counts:
            arguments = content, top / "out", options.device, count, manager.Barrier(count)
            try:
                with context.Pool(count) as pool:
                    trials = pool.starmap(our_epochs, [arguments] * count, 1)
            except torch.OutOfMemoryError:
                print(f"  trials_per_gpu {count}: out of memory")
                break
            each[count] = max(map(whole_trial, trials)) / count
            print(f"  trials_per_gpu {count}: a trial every {each[count]:.1f} s", flush=True)
        print(f"  the best trials_per_gpu is {min(each, key=each.get)}")
        torch.backends.cudnn.benchmark = True
        for prime in (None, *options.peer):
            setup = shared | training | {"photos": name, "prime": prime}
            policy, workers = {"prime_alpha": 1.0, "zoom_max": ZOOM}, min(psutil.cpu_count(), 16)
            seconds = whole_trial(laps(usual_script.train(policy, setup, options.device, workers)))
            print(
                f"  the script with {prime or 'AugMix'} and {workers} loaders: {seconds:.1f} s, "
                f"{seconds / each[1]:.2f} times ours alone on the device"
            )
