"""The verdict's intervals on simulated answers whose truth is known, over a grid of datasets.

A dataset is divided by the product's own protocol. An answer is right when a normal variable is
below the class's threshold, so every true accuracy has a closed form.
"""

import itertools
import time
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np
import pandas as pd
from scipy import special

from pipelines.datasets.manifest import Collection, manifest_of
from pipelines.datasets.protocol import divide
from pipelines.keys import seed_of
from pipelines.settings import PROTOCOLS
from search.verdict.intervals import Estimator, sample_of

METRICS = ("accuracy", "balanced", "worst_group")
CLASSES, IMAGES = (2, 10, 100), (2, 7, 15, 50, 200)
KINDS = ("independent", "frames", "objects")
SEEDS = 3
# Shares of the variance of an answer's normal variable.
SCENE, OBJECT, BOTH_POLICIES, EACH_SEED = 0.8, 0.3, 0.6, 0.15
SCENE_FRAMES = 4  # the mean length of a scene
SEED_LUCK = 0.03  # the deviation of a seed's threshold: about one point of accuracy
GAIN = 0.3  # the better policy's threshold: about nine points
OBJECTS = 10  # in a class, half of them in test
REPEATS, BUDGET = (8, 500), 80_000  # a world's least and most repeats; its test images in all
ENOUGH_REPEATS = 500


@dataclass(frozen=True)
class World:
    classes: int
    images: int  # in test, for each class
    kind: str
    splits: int = 1  # each is a dataset of its own
    seeds_differ: bool = False
    tied: bool = False  # whether every class and split is equally hard


@cache
def sample_for(classes, images, grouped):
    """Every second class has half as many again. Each has one image to train on."""
    sizes = 2 * (images + np.arange(classes) % 2 * (images // 2))
    labels = np.repeat(np.arange(classes), sizes)
    objects = np.concatenate([np.arange(size) * min(OBJECTS, size) // size for size in sizes])
    names = [f"{label:03}" for label in (*labels, *range(classes))]
    groups = [f"{a:03} {b}" for a, b in zip(labels, objects, strict=True)] + ["train"] * classes
    manifest = manifest_of(names, names, groups if grouped else None)
    rows = np.arange(len(names))
    collection = Collection(manifest, {"s": (rows[len(labels) :], rows[: len(labels)])})
    dataset = divide("d", collection, PROTOCOLS["holdout"], {"s": "s"})
    return sample_of(dataset, dataset.splits["s"])


def samples_of(world):
    sample = sample_for(world.classes, world.images, world.kind == "objects")
    return {str(at): replace(sample, dataset=str(at)) for at in range(world.splits)}


@lru_cache(6)
def estimator_for(world, metric, combine):
    return Estimator(samples_of(world), metric, combine)


def thresholds(world, split):
    """The first class is 35% right and the others 60% to 90%, or they are all 75%."""
    if world.tied:
        return np.full(world.classes, special.ndtri(0.75))
    return special.ndtri(np.append(0.35, np.linspace(0.9, 0.6, world.classes - 1))) + 0.5 * split


def noise(random, world, sample, repeats):
    """Standard normal ``(repeats, images)``, and the objects' part of it by object."""

    def normal(count):
        return random.standard_normal((repeats, count), np.float32)

    count = len(sample.labels)
    if world.kind == "objects":
        objects = OBJECT**0.5 * normal(sample.groups.max() + 1)
        return objects[:, sample.groups] + (1 - OBJECT) ** 0.5 * normal(count), objects
    return normal(count), np.zeros((repeats, sample.groups.max() + 1), np.float32)


def simulate(random, world, sample, split, repeats):
    """Three policies: a baseline, its equal, and a better one. Each is its answers, its true
    accuracy by class, and its true accuracy by reported group."""
    count, seeds = len(sample.labels), SEEDS if world.seeds_differ else 1
    scenes = None
    if world.kind == "frames":  # Scenes take no notice of the blocks' ends.
        cuts = random.random((repeats, count), np.float32) < 1 / SCENE_FRAMES
        cuts[:, np.unique(np.sort(sample.labels), return_index=True)[1]] = True
        scenes = np.maximum.accumulate(cuts * np.arange(count), 1)[:, sample.examples]

    def draw():
        values, objects = noise(random, world, sample, repeats)
        if scenes is not None:
            scene = np.take_along_axis(noise(random, world, sample, repeats)[0], scenes, 1)
            values = SCENE**0.5 * scene + (1 - SCENE) ** 0.5 * values
        return values, objects

    each_seed, luck = (EACH_SEED, SEED_LUCK) if world.seeds_differ else (0, 0)
    groups, first = np.unique(sample.groups[sample.reported], return_index=True)
    group_labels = sample.labels[sample.reported][first]
    within = 1 - (1 - each_seed) * OBJECT * (world.kind == "objects")
    shared, policies = draw(), []
    for gain in (0, 0, GAIN):
        if not gain:  # The better policy is only compared with the first, so it reuses the second.
            values, objects = (
                (1 - each_seed) ** 0.5 * (BOTH_POLICIES**0.5 * a + (1 - BOTH_POLICIES) ** 0.5 * b)
                for a, b in zip(shared, draw(), strict=True)
            )
            values = values[:, None]
            if world.seeds_differ:
                values = values + luck * random.standard_normal((repeats, seeds, 1), np.float32)
                values += each_seed**0.5 * random.standard_normal(
                    (repeats, seeds, count), np.float32
                )
        limits = thresholds(world, split) + gain
        by_class = special.ndtr(limits / np.sqrt(1 + luck**2))
        by_group = special.ndtr(
            (limits[group_labels] - objects[:, groups]) / np.sqrt(within + luck**2)
        )
        policies.append((values < limits[sample.labels].astype(np.float32), by_class, by_group))
    return policies


def truth_of(policy, samples, metric, combine):
    scores = []
    for (_, by_class, by_group), sample in zip(policy, samples.values(), strict=True):
        mix = np.bincount(sample.labels[sample.reported]) if metric == "accuracy" else None
        mean = np.full(len(by_group), np.average(by_class, weights=mix))
        scores.append(by_group.min(1) if metric == "worst_group" else mean)
    return np.min(scores, 0) if combine == "worst" else np.mean(scores, 0)


def measure(world, repeats, metrics=METRICS):
    """A row for each metric and way of combining the splits.

    The true width is that of the interval around the estimate that holds the truth 95% of the time.
    """
    random, samples = np.random.default_rng(seed_of(repr(world))), samples_of(world)
    by_split = [simulate(random, world, s, int(at), repeats) for at, s in samples.items()]
    policies = list(zip(*by_split, strict=True))
    for metric, combine in itertools.product(metrics, ("mean", "worst")[: world.splits]):
        estimator = estimator_for(replace(world, seeds_differ=False, tied=False), metric, combine)
        base, equal, better = (
            estimator.scored({at: own[0] for at, own in zip(samples, policy, strict=True)})
            for policy in policies
        )
        truths = [truth_of(policy, samples, metric, combine) for policy in policies]
        tie = estimator.difference(equal, base)
        gap = truths[1] - truths[0]  # Zero, except for the worst of these very objects.
        wins = np.mean((tie.low > 0) & (gap <= 0)) + np.mean((tie.high < 0) & (gap >= 0))
        row = vars(world) | {"metric": metric, "combine": combine, "repeats": repeats}
        row["false wins"] = wins / 2
        for name, bounds, truth in (
            ("score", estimator.score(base), truths[0]),
            ("gain", estimator.difference(better, base), truths[2] - truths[0]),
        ):
            errors = bounds.estimate - truth
            row[f"{name} coverage"] = np.mean((bounds.low <= truth) & (truth <= bounds.high))
            bias, deviation = abs(errors.mean()), errors.std(ddof=1)
            row[f"{name} width"] = np.mean(bounds.high - bounds.low)
            row[f"{name} true width"] = 2 * max(1.96 * deviation, bias + 1.645 * deviation)
        yield row


def pooled(rows, by):
    """Means over the repeats, with each width as a multiple of the true one."""
    figures = [column for column in rows if " " in column]
    sums = rows[figures].mul(rows["repeats"], axis=0).join(rows[[*by, "repeats"]]).groupby(by).sum()
    means = sums[figures].div(sums["repeats"], axis=0)
    for name in ("score", "gain"):
        means[f"{name} width"] /= means.pop(f"{name} true width")
    return means.join(sums["repeats"]).reset_index()


def settings_of(rows):
    """Large datasets are repeated too few times to be judged alone, so they are judged together."""
    by = ["metric", "combine", "kind", "seeds_differ", "classes", "images"]
    large = rows.groupby(by)["repeats"].transform("sum") < ENOUGH_REPEATS
    sizes = {name: rows[name].mask(large, rows[name].max()) for name in ("classes", "images")}
    return pooled(rows.assign(**sizes), by)


def print_summary(settings):
    print("| Metric | Combine | False wins | Coverage: score | gain | Width: score | gain |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for (metric, combine), own in settings.groupby(["metric", "combine"]):
        shares = own["false wins"].max(), own["score coverage"].min(), own["gain coverage"].min()
        widths = [own[f"{name} width"][own["images"] >= 15] for name in ("score", "gain")]
        cells = [f"{share:.1%}" for share in shares]
        cells += [f"{width.median():.2f}, {width.max():.2f}" for width in widths]
        print(f"| `{metric}` | `{combine}` | {' | '.join(cells)} |")


def main(options):
    started, tiny = time.process_time(), options.size == "tiny"
    sizes = ((2,), (2, 15)) if tiny else (CLASSES, IMAGES)
    rows = []
    for values in itertools.product(*sizes, KINDS, (1, 2), (False, True), (False, True)):
        world = World(*values)
        affordable = BUDGET // (world.classes * world.images * world.splits)
        rows += measure(world, 10 if tiny else int(np.clip(affordable, *REPEATS)))
    settings = settings_of(pd.DataFrame(rows))
    print(settings.round(3).to_string(index=False))
    print("\nThe worst setting's shares. Widths, from 15 images a class: the median, the largest.")
    print_summary(settings)
    print(f"{len(rows):,} cases in {time.process_time() - started:.0f} s of CPU time")
