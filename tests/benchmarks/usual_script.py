"""The script that augtune is measured against: Tune, OptunaSearch, ImageFolder and DataLoader.

It is written as a careful user would write it. Actors are reused, each trial has its own core,
the crop comes first so that AugMix sees few pixels, and both work on uint8.
"""

import json
import pkgutil
import sys
import time
from pathlib import Path

import torch
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from pipelines.models.classifier import IMAGENET_MEAN, IMAGENET_STD
from pipelines.models.zoo import build_model


def train(policy, setup, device="cpu", workers=0):
    """Yields each epoch's accuracy. `setup["prime"]` names a PRIME to use in place of AugMix."""
    size, epochs, on_gpu = setup["image_size"], setup["epochs"], device != "cpu"
    prime = pkgutil.resolve_name(setup["prime"])().to(device) if setup["prime"] else None
    steps = [
        v2.RandomResizedCrop(size, (policy["zoom_max"] ** -2, 1)),
        v2.RandomHorizontalFlip(),
        *([] if prime else [v2.AugMix(alpha=policy["prime_alpha"])]),
    ]
    views = {"train": steps, "shifted": [v2.Resize((size, size))]}
    training, shifted = (
        DataLoader(
            ImageFolder(Path(setup["photos"]) / part, v2.Compose([*view, v2.PILToTensor()])),
            setup["batch_size"],
            shuffle=part == "train",
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=on_gpu,
        )
        for part, view in views.items()
    )
    network = build_model(setup["model"], len(training.dataset.classes), size).network.to(device)
    normalise = v2.Normalize(IMAGENET_MEAN, IMAGENET_STD, inplace=True)
    optimizer = torch.optim.SGD(network.parameters(), setup["lr"], 0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epochs * len(training))
    scaler = torch.amp.GradScaler(enabled=on_gpu)

    def logits(pixels, augment=None):
        images = pixels.to(device, non_blocking=True) / 255
        with torch.no_grad():
            images = normalise(augment(images) if augment else images)
        with torch.autocast("cuda" if on_gpu else "cpu", enabled=on_gpu):
            return network(images)

    for _ in range(epochs):
        network.train()
        for pixels, labels in training:
            loss = functional.cross_entropy(logits(pixels, prime), labels.to(device))
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            schedule.step()
        network.eval()
        with torch.no_grad():
            hits = sum((logits(x).argmax(1) == y.to(device)).sum() for x, y in shifted)
        yield float(hits) / len(shifted.dataset)


def sweep(setup):
    """Tries `setup["policies"]`. Returns the seconds that the trials took, added up."""
    from search.runtime.local.start import local_ray

    with local_ray() as scratch:
        from ray import tune
        from ray.tune.search.optuna import OptunaSearch

        def trial(policy):
            torch.set_num_threads(1)
            started = time.monotonic()
            for accuracy in train(policy, setup):
                tune.report({"accuracy": accuracy, "seconds": time.monotonic() - started})

        results = tune.Tuner(
            tune.with_resources(trial, {"cpu": 1}),
            param_space={"prime_alpha": tune.uniform(1, 6), "zoom_max": tune.uniform(1, 2.5)},
            tune_config=tune.TuneConfig(
                metric="accuracy",
                mode="max",
                search_alg=OptunaSearch(points_to_evaluate=setup["policies"]),
                num_samples=len(setup["policies"]),
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=str(scratch), verbose=0),
        ).fit()
        if results.errors:
            raise results.errors[0]
        return sum(result.metrics["seconds"] for result in results)


if __name__ == "__main__":
    from tests.benchmarks import usual_script  # so that workers import `train`, not unpickle it

    print(usual_script.sweep(json.loads(sys.argv[1])))
