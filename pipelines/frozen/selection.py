"""Chooses a head's settings by cross-validation within val.

A small val part ranks close candidates at random. So the search starts from defaults that suit
most data, and changes one setting at a time, only for a gain that is larger than the noise.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pipelines.frozen.head import Examples, Recipe, fit_head
from pipelines.metrics import ONE_SIDED_95
from pipelines.settings.sections.head import DEFAULT_PENALTIES, HeadSettings

FOLDS = 5
# By default the shifted photos together make up at least this share of the loss.
SHIFTED_SHARE = 0.4
# Past this many shifted photos a class, the default penalty falls in proportion, up to 15 times.
FEW_SHIFTED, MOST_RELAXATION = 8, 15
# Embeddings with a higher cosine are taken for near-copies, such as frames of one video.
NEAR_COPY = 0.97
# Candidates are compared on samples of this size, so that choosing takes a bounded time.
MAX_COMPARED = 1500
_BLOCK = 1024


@dataclass(frozen=True)
class Validation:
    """`folds` gives each val image's fold. It is None where a head may not train on val."""

    train: Examples
    val: Examples
    folds: np.ndarray | None
    classes: int

    def predictions(self, recipe: Recipe) -> np.ndarray:
        """For each val image, the answer of a head that was not trained on its fold."""
        if self.folds is None or not recipe.shifted_weight:
            head = fit_head(recipe, self.train, self.val[:0], self.classes)
            return head.predict(self.val.features)
        predicted = np.zeros(len(self.val), np.int32)
        for fold in np.unique(self.folds):
            held = self.folds == fold
            head = fit_head(recipe, self.train, self.val[~held], self.classes)
            predicted[held] = head.predict(self.val.features[held])
        return predicted

    def sampled(self, most: int) -> "Validation":
        """Keeps every class of train, and the ratio of train to val."""
        share = min(1, most / max(len(self.train), len(self.val)))
        train, val = (_sample(part.labels, share) for part in (self.train, self.val))
        folds = None if self.folds is None else self.folds[val]
        return Validation(self.train[train], self.val[val], folds, self.classes)


def default_recipe(given: HeadSettings, validation: Validation) -> Recipe:
    kind, weight = given.kind or "ridge", given.shifted_weight
    if validation.folds is None or weight == 0:
        return Recipe(kind, given.penalty or DEFAULT_PENALTIES[kind], 0, False)
    train, shifted = len(validation.train), len(validation.val)
    relaxation = min(max(1, shifted / validation.classes / FEW_SHIFTED), MOST_RELAXATION)
    return Recipe(
        kind,
        given.penalty or DEFAULT_PENALTIES[kind] / relaxation,
        weight or max(1, SHIFTED_SHARE / (1 - SHIFTED_SHARE) * train / shifted),
        bool(given.centre),
    )


def choose_recipe(given: HeadSettings, validation: Validation) -> Recipe:
    recipe = default_recipe(given, validation)
    if not len(validation.val) or (validation.folds is not None and given.shifted_weight == 0):
        return recipe  # Shifted photos that are not to be used choose nothing either.
    sample = validation.sampled(MAX_COMPARED)

    @cache
    def correct(recipe: Recipe) -> np.ndarray:
        return sample.predictions(recipe) == sample.val.labels

    for name in ("shifted_weight", "centre", "penalty", "kind"):
        if getattr(given, name) is None and (others := list(_alternatives(recipe, name, given))):
            if not _is_clearly_better(np.ones(len(sample.val), bool), correct(recipe)):
                break
            best = max(others, key=lambda other: int(correct(other).sum()))
            recipe = best if _is_clearly_better(correct(best), correct(recipe)) else recipe
    return recipe


def folds_of(val: Examples, groups: np.ndarray | None) -> np.ndarray:
    """Cuts each class into runs of neighbouring files, keeping groups and near-copies together.

    Every fold takes about the same share of every class, so that none lacks the shifted photos of
    one class while it has those of the others. `groups` is -1 for an image that is in none.
    """
    units = _units(val.features, groups)
    first = np.unique(units, return_index=True)[1]
    labels, fold = val.labels[first], np.zeros(len(first), np.int64)
    counts = np.bincount(labels)
    folds = int(min(FOLDS, math.ceil(np.median(counts[counts > 0]))))
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        fold[own[np.argsort(first[own])]] = np.arange(len(own)) * folds // len(own)
    return fold[units]


def _units(features: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Numbers the sets of images that a group or a chain of near-copies connects."""
    count, links = len(features), []
    if groups is not None:
        _, first, places = np.unique(groups, return_index=True, return_inverse=True)
        links.append(np.stack([np.arange(count), first[places]])[:, groups >= 0])
    for start in range(0, count, _BLOCK):
        alike = features[start : start + _BLOCK] @ features.T > NEAR_COPY
        # Each image's first near-copy, and its last, link the same sets with far fewer pairs.
        rows = np.flatnonzero(alike.any(1))
        ends = alike[rows].argmax(1), count - 1 - alike[rows, ::-1].argmax(1)
        links += [np.stack([start + rows, end]) for end in ends]
    pairs = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _alternatives(recipe: Recipe, name: str, given: HeadSettings) -> Iterator[Recipe]:
    weight, penalty = recipe.shifted_weight, recipe.penalty
    if name == "shifted_weight" and weight:
        weights = [weight / 4, weight * 4] + ([] if recipe.centre else [0])
        yield from (replace(recipe, shifted_weight=other) for other in weights)
    elif name == "centre" and weight:
        yield replace(recipe, centre=True)
    elif name == "penalty":
        yield from (replace(recipe, penalty=penalty * factor) for factor in (1 / 8, 8))
    elif name == "kind":
        yield replace(
            recipe, kind="logistic", penalty=given.penalty or DEFAULT_PENALTIES["logistic"]
        )


def _is_clearly_better(correct: np.ndarray, other: np.ndarray) -> bool:
    """A one-sided sign test on the images that only one of the two gets right."""
    wins, losses = np.count_nonzero(correct & ~other), np.count_nonzero(other & ~correct)
    return bool(wins - losses - 1 > ONE_SIDED_95 * math.sqrt(wins + losses))


def _sample(labels: np.ndarray, share: float) -> np.ndarray:
    chosen = np.random.default_rng(0).random(len(labels)) < share
    chosen[np.unique(labels, return_index=True)[1]] = True
    return np.flatnonzero(chosen)
