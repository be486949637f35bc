"""Ray Tune and Optuna search the script's network, its C, and the shifted photos' weight."""

import logging
import tempfile

import numpy as np
import optuna
from ray import tune
from ray.tune.search.optuna import OptunaSearch
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from tests.benchmarks.rival_scripts.frozen import classifier

TRIALS, FOLDS = 30, 4


def fit(config, features, labels, shifted):
    weights = np.where(shifted, config["weight"], 1)
    return classifier(features, labels, config["c"], weights)


def _trial(config, by_network, labels, shifted):
    """Cross-validates on the shifted photos, if there are any. Log loss ranks better than accuracy."""
    features, losses = by_network[config["network"]], []
    scored = np.flatnonzero(shifted) if shifted.any() else np.arange(len(labels))
    for _, fold in StratifiedKFold(FOLDS).split(scored, labels[scored]):
        held = np.isin(np.arange(len(labels)), scored[fold])
        model = fit(config, features[~held], labels[~held], shifted[~held])
        probabilities = model.predict_proba(features[held])
        losses.append(log_loss(labels[held], probabilities, labels=model.classes_))
    return {"loss": np.mean(losses)}


def search(by_network, labels, shifted, seed):
    """The best settings. The first trial is the plain script, with the strongest network."""
    logging.getLogger("ray.tune").setLevel(logging.ERROR)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {
        "network": tune.choice(list(by_network)),
        "c": tune.loguniform(1, 1000),
        "weight": tune.loguniform(1, 30),
    }
    first = [{"network": next(iter(by_network)), "c": 10, "weight": 1}]
    with tempfile.TemporaryDirectory() as folder:
        results = tune.Tuner(
            tune.with_parameters(_trial, by_network=by_network, labels=labels, shifted=shifted),
            param_space=space,
            tune_config=tune.TuneConfig(
                metric="loss",
                mode="min",
                search_alg=OptunaSearch(points_to_evaluate=first, seed=seed),
                num_samples=TRIALS,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()
        return results.get_best_result().config
