"""A trial of the C-CCM dataset's size beside the usual DataLoader script, on synthetic JPEGs."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from pipelines import worker
from pipelines.jobs import Epoch
from pipelines.resources import Resources
from tests.benchmarks import usual_script
from tests.benchmarks.jpegs import write_jpegs
from tests.support import training_job

BATCH, RATE, ZOOM = 64, 0.01, 1.5
PAPER_EPOCHS = 50
# The training images, the validation images, their size, and the epochs that are timed.
SIZES = {"full": (7668, 1000, 224, 4), "tiny": (64, 16, 32, 2)}


def our_epochs(job, dataset, device):
    """Each epoch's seconds. The first includes building the model and uploading the images."""
    events = worker.execute(job, dataset, Resources(gpu_share=float(device != "cpu")))
    return laps(event for event in events if isinstance(event, Epoch))


def laps(epochs):
    times = [time.perf_counter(), *(time.perf_counter() for _ in epochs)]
    return torch.tensor(times, dtype=torch.float64).diff().tolist()


def show_trial(name, seconds):
    """Returns a whole trial's time: the first epoch, and 49 more at the pace of the later ones."""
    pace = sum(seconds[1:]) / len(seconds[1:])
    total = seconds[0] + (PAPER_EPOCHS - 1) * pace
    print(f"  {name:<44}{total:7.1f} s (first epoch {seconds[0]:.1f} s, then {pace:.2f} s each)")
    return total


def main(options):
    if options.device == "cpu" and options.size == "full":
        print("This needs a GPU. With --size tiny, it runs on the CPU.")
        return
    train, shifted, size, epochs = SIZES[options.size]
    shared = {"model": "resnet18", "image_size": size}
    training = {"epochs": epochs, "batch_size": BATCH, "lr": RATE}
    changes = shared | {f"train.{key}": value for key, value in training.items()}
    changes |= {"prime.depth": 3, "zoom.max": ZOOM}
    print(f"ResNet-18 on {train} + {shifted} images, scaled from {epochs} to {PAPER_EPOCHS} epochs")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as threads:
        entry, started = write_jpegs(Path(folder), train, shifted), time.perf_counter()
        job, dataset = training_job(entry, folder, changes, 0, "paper", threads.map)
        print(f"  decoding the images, once for a sweep: {time.perf_counter() - started:.1f} s")
        # In a new process, which pays for starting CUDA as a worker's first trial does.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            ours = show_trial("ours", pool.apply(our_epochs, (job, dataset, options.device)))
        torch.backends.cudnn.benchmark = True
        policy, cores = {"prime_alpha": 1.0, "zoom_max": ZOOM}, min(os.cpu_count(), 16)
        for prime in (None, *options.peer):
            for workers in sorted({cores, min(cores, 4)}, reverse=True):
                setup = shared | training | {"photos": folder, "prime": prime}
                seconds = laps(usual_script.train(policy, setup, options.device, workers))
                theirs = show_trial(f"the script, {prime or 'AugMix'}, {workers} workers", seconds)
                print(f"    ours is {theirs / ours:.2f}x (target: 3x)", flush=True)
