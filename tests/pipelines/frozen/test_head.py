import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from pipelines.frozen.head import Examples, Recipe, domain_offset, fit_head
from pipelines.frozen.selection import Validation, choose_recipe, default_recipe, folds_of
from pipelines.metrics import first_unbeaten, is_clear_gain
from pipelines.settings import HeadSettings

WIDTH = 24


def examples(counts, seed, offset=0.0, noise=0.6, order=None):
    """Synthetic: each class lies around its own axis, or the axis that `order` gives it."""
    labels = np.repeat(np.arange(len(counts)), counts)
    axes = labels if order is None else np.asarray(order)[labels]
    features = np.eye(WIDTH)[axes] + offset
    features += np.random.default_rng(seed).normal(0, noise, features.shape) / 2
    return Examples(features.astype(np.float32), labels)


def stacked(train, shifted, weight):
    balanced = len(train) / len(set(train.labels)) / np.bincount(train.labels)[train.labels]
    weights = np.concatenate([balanced, np.full(len(shifted), weight)])
    features = np.concatenate([train.features, shifted.features]).astype(np.float64)
    return features, np.concatenate([train.labels, shifted.labels]), weights / weights.sum()


def test_ridge_solves_its_normal_equations():
    train, shifted = examples([30, 10, 20], 0), examples([3, 4, 2], 1, offset=0.2)
    head = fit_head(Recipe("ridge", 0.01, 5, False), train, shifted, 3)
    features, labels, weights = stacked(train, shifted, 5)
    design = np.hstack([features, np.ones((len(labels), 1))])
    gram = design.T @ (weights[:, None] * design) + np.diag([0.01] * WIDTH + [0])
    expected = np.linalg.solve(gram, design.T @ (weights[:, None] * np.eye(3)[labels]))
    np.testing.assert_allclose(np.vstack([head.weight.T, head.bias]), expected, atol=1e-4)


def test_logistic_minimises_its_stated_loss():
    train, shifted = examples([30, 10, 20], 0), examples([3, 4, 2], 1, offset=0.2)
    head = fit_head(Recipe("logistic", 0.01, 5, False), train, shifted, 3)
    features, labels, weights = stacked(train, shifted, 5)

    def loss(values):
        weight, bias = values[:-3].reshape(3, WIDTH), values[-3:]
        logs = log_softmax(features @ weight.T + bias, axis=1)[np.arange(len(labels)), labels]
        return -weights @ logs + 0.01 / 2 * np.square(weight).sum()

    best = minimize(loss, np.zeros(3 * WIDTH + 3))
    assert loss(np.concatenate([head.weight.ravel(), head.bias])) == pytest.approx(
        best.fun, abs=1e-4
    )


@pytest.mark.parametrize("kind", ["ridge", "logistic"])
@pytest.mark.parametrize("counts", [[1, 1], [1, 0, 1], [1] * 22])
def test_one_image_a_class_is_learned_and_an_absent_class_never_predicted(kind, counts):
    train = examples(counts, 0, noise=0.1)
    head = fit_head(Recipe(kind, 1e-3, 0, False), train, train[:0], len(counts))
    others = examples([5 * count for count in counts], 1, noise=0.1)
    assert head.predict(others.features).tolist() == others.labels.tolist()


def test_centring_finds_the_shift_even_when_one_class_is_most_of_the_photos():
    train, shifted = examples([200] * 4, 0), examples([400, 40, 40, 20], 1, offset=0.3)
    np.testing.assert_allclose(domain_offset(train, shifted), 0.3, atol=0.07)
    assert (shifted.features.mean(0) - train.features.mean(0))[0] > 0.8


def test_folds_keep_groups_and_near_copies_together_and_share_out_each_class():
    val = examples([20, 20], 0, noise=2)
    val.features[19] = val.features[0] + 1e-3
    val = Examples(val.features / np.linalg.norm(val.features, axis=1, keepdims=True), val.labels)
    groups = np.full(40, -1)
    groups[[20, 30, 39]] = 7
    folds = folds_of(val, groups)
    assert folds[0] == folds[19]
    assert folds[20] == folds[30] == folds[39]
    assert set(folds[:20]) == set(folds[20:]) == set(range(5))


def test_a_photo_is_never_predicted_by_a_head_that_trained_on_it():
    """Val's labels are random, so only a head that had seen them could get many right."""
    train = examples([5, 5], 0, noise=4)
    features = np.random.default_rng(1).normal(size=(16, WIDTH)).astype(np.float32)
    val = Examples(features, np.tile([0, 1], 8))
    recipe = Recipe("ridge", 1e-6, 1000, False)
    assert (fit_head(recipe, train, val, 2).predict(val.features) == val.labels).all()
    predicted = Validation(train, val, np.arange(16) // 4, 2).predictions(recipe)
    assert (predicted == val.labels).mean() < 0.8


def validation_of(train, val):
    return Validation(train, val, np.arange(len(val)) % 4, train.labels.max() + 1)


def test_a_small_val_part_seldom_moves_the_defaults():
    moved = 0
    for seed in range(20):
        validation = validation_of(
            examples([30] * 4, seed, noise=1), examples([4] * 4, 99 + seed, noise=1)
        )
        moved += choose_recipe(HeadSettings(), validation) != default_recipe(
            HeadSettings(), validation
        )
    assert moved <= 2


def test_clear_evidence_raises_the_weight_of_the_shifted_photos():
    """In the shifted photos the classes have swapped their looks, so train misleads."""
    validation = validation_of(examples([100] * 2, 0), examples([40] * 2, 1, order=[1, 0]))
    default, chosen = (pick(HeadSettings(), validation) for pick in (default_recipe, choose_recipe))
    assert chosen.shifted_weight > default.shifted_weight
    assert (validation.predictions(chosen) == validation.val.labels).mean() > 0.7


def test_given_settings_are_kept_and_unused_photos_choose_nothing():
    validation = validation_of(examples([100] * 2, 0), examples([40] * 2, 1, order=[1, 0]))
    given = HeadSettings(kind="logistic", penalty=0.5, shifted_weight=0.1, centre=True)
    assert choose_recipe(given, validation) == Recipe("logistic", 0.5, 0.1, True)
    assert choose_recipe(HeadSettings(shifted_weight=0), validation) == Recipe(
        "ridge", 3e-3, 0, False
    )


@pytest.mark.parametrize("images", [10, 40, 400])
def test_equal_models_are_seldom_taken_to_differ(images):
    """The two share half of their errors."""
    random = np.random.default_rng(images)
    wrong = random.random((3, 4000, images)) < 0.1
    first, second = (1 - (wrong[0] | own).mean(1) for own in wrong[1:])
    assert np.mean([is_clear_gain(a, b, images) for a, b in zip(first, second, strict=True)]) < 0.06


def test_a_tie_goes_to_the_earlier_score():
    assert first_unbeaten([0.80, 0.85, 0.83], 40) == 0
    assert first_unbeaten([0.80, 0.85, 0.84], 1000) == 1
