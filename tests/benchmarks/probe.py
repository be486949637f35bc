"""A whole probe, with its grid of C, beside a plain `LinearSVC` loop over the same features."""

import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from pipelines.probe.features import Extractor
from pipelines.probe.svm import fit_probe, folds_of
from pipelines.resources import Resources
from pipelines.settings import ProbeSettings
from pipelines.storage import Location
from search.engine.planner import Planner
from tests.benchmarks.memory import peak_memory
from tests.support import prepared

SETTINGS = ProbeSettings(folds=3)
CHOSEN = []


def plain_fit(features, labels, rows, c):
    with warnings.catch_warnings(action="ignore"):
        return LinearSVC(C=c).fit(features[rows], labels[rows])


def plain(features, labels, groups, train, held):
    features, scores = normalize(features), np.zeros(len(SETTINGS.grid))
    for kept, out in folds_of(labels[train], groups[train], SETTINGS.folds):
        svms = (plain_fit(features, labels, train[kept], c) for c in SETTINGS.grid)
        scores += [svm.score(features[train[out]], labels[train[out]]) for svm in svms]
    svm = plain_fit(features, labels, train, SETTINGS.grid[scores.argmax()])
    return svm.score(features[held], labels[held])


def plain_once(features, labels, groups, train, held):
    """At the C that ours has chosen."""
    features = normalize(features)
    return plain_fit(features, labels, train, CHOSEN[-1]).score(features[held], labels[held])


def ours(features, labels, groups, train, held):
    svm = fit_probe([(features, train)], labels[train], groups[train], labels.max() + 1, SETTINGS)
    CHOSEN.append(svm.c)
    return (svm.predict(features, held) == labels[held]).mean()


def compare(rivals, features, labels, groups, splits, scale=1):
    """`scale` multiplies the peer's time."""
    times = []
    for name, probe in rivals.items():
        with peak_memory() as peak:
            started = time.process_time()
            accuracy = np.mean([probe(features, labels, groups, *split) for split in splits])
            times.append((time.process_time() - started) * (scale if times else 1))
        print(
            f"  {name:<18}{times[-1]:8.1f} s   accuracy {100 * accuracy:.2f}   at most "
            f"{peak.own / 1e6:,.0f} MB   ours is {times[-1] / times[0]:.1f}x",
            flush=True,
        )


def on_eth80(manifest, scratch, folds):
    content = {"data": [{"kind": "table", "path": manifest, "folds": 10}], "protocol": "paper"}
    content |= {"model": "resnet18", "image_size": 112, "method": "probe", "cache": scratch}
    inputs = prepared(content | {"source": {"kind": "published", "weights": "resnet18.tv_in1k"}})
    (plan,) = Planner(inputs, Location(scratch)).plans(
        {split: {} for split in inputs.data.splits}, 0, "search", 0
    )
    (dataset,) = inputs.data.datasets.values()
    os.environ["AUGTUNE_CACHE"], started = str(scratch), time.process_time()
    features = Extractor(plan.job, 8, Resources()).features()
    print(f"eth80, {folds} folds, ResNet-18 at 112 px: {features.shape[0]:,} x {features.shape[1]}")
    print(f"  {'features':<18}{time.process_time() - started:8.1f} s")
    splits = [(split.train, split.val) for split in dataset.splits.values()][:folds]
    known = dataset.collection.labels, dataset.collection.groups
    compare({"ours": ours, "LinearSVC loop": plain}, features, *known, splits)


def generated(file, count, width, classes=51, instances=6):
    """Like a layer after a ReLU: a fifth are above zero, and an instance's views lie close."""
    random = np.random.default_rng(0)
    groups = np.arange(count) * classes * instances // count
    labels, basis = groups // instances, random.standard_normal((256, width), np.float32) / 16
    centres = random.normal(size=(classes, 256)).repeat(instances, 0)
    centres = 0.3 * centres + 0.7 * random.normal(size=centres.shape)
    features = np.lib.format.open_memmap(file, "w+", np.float32, (count, width))
    for rows in np.array_split(np.arange(count), 50):
        hidden = (centres[groups[rows]] + 0.6 * random.normal(size=(len(rows), 256))).astype("f4")
        noise = 0.5 * random.standard_normal((len(rows), width), np.float32)
        features[rows] = (hidden @ basis + noise - 0.95).clip(0)
    held = groups % instances == 0
    return features, labels, groups, [(np.flatnonzero(~held), np.flatnonzero(held))]


def main(options):
    import torch

    torch.set_num_threads(1)
    full = options.size == "full"
    with tempfile.TemporaryDirectory() as folder:
        if data := os.environ.get("AUGTUNE_TEST_DATA"):
            on_eth80(Path(data, "eth80/manifest.csv"), Path(folder), 10 if full else 1)
        else:
            print("eth80 is left out: AUGTUNE_TEST_DATA does not name a folder that holds it")
        shape = (42_000, 9216) if full else (3000, 512)
        print(f"Synthetic features, {shape[0]:,} x {shape[1]:,}, 51 classes, one split")
        made = generated(Path(folder, "features.npy"), *shape)
        # The loop makes twelve fits on two thirds of the rows, and one on all.
        compare({"ours": ours, "9 x one LinearSVC": plain_once}, *made, scale=9)
