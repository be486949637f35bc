"""augtune beside the scripts that users would write instead, with the same time, cores and photos.

It takes about 100 minutes on 2 cores without bfloat16, and needs AUGTUNE_TEST_DATA and the `rivals`
extra. Set AUGTUNE_BENCH_DIR to keep what has been measured, so that an interrupted run continues.
"""

import json
import os
import tempfile
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import numpy as np

from search.runtime.local.start import local_ray
from tests.benchmarks.rival_scripts import frozen, tune_optuna
from tests.benchmarks.rival_scripts.features import Features
from tests.benchmarks.rival_scripts.ours import Ours
from tests.benchmarks.rival_scripts.tasks import tasks_in

LONG, SHORT = 10, 2
CASES = [("few", 0), ("few", 1), ("few", 2), ("none", 0), ("half", 0)]
# What a script needs besides its forward passes: imports, loading the network, and the fit.
SCRIPT_SECONDS, SEARCH_SECONDS = 10, 40
TIMED_PHOTOS = 48


class Measured:
    """Results by name, each computed once and kept in a file."""

    def __init__(self, file):
        self.file = file
        self.values = json.loads(file.read_text()) if file.exists() else {}

    def __call__(self, *name, by=None):
        if (key := " ".join(map(str, name))) not in self.values and by:
            self.values[key] = value = by()
            self.file.write_text(json.dumps(self.values, indent=1))
            print(
                f"  {key}: { ({k: v for k, v in value.items() if k not in ('log', 'start')}) }",
                flush=True,
            )
        return self.values.get(key)


def main(options):
    if not os.environ.get("AUGTUNE_TEST_DATA") or not find_spec("fastai"):
        print("Skipped: it needs AUGTUNE_TEST_DATA, and pip install -e '.[dev,rivals]'.")
        return
    tasks = tasks_in(Path(os.environ["AUGTUNE_TEST_DATA"]))
    with ExitStack() as stack:
        folder = os.environ.get("AUGTUNE_BENCH_DIR") or stack.enter_context(
            tempfile.TemporaryDirectory()
        )
        folder = Path(folder).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        measured = Measured(folder / "measured.json")
        for task in tasks:
            _ours(task, measured, folder)
            _scripts(task, measured, folder)
        with local_ray():
            for task in tasks:
                for case in CASES:
                    measured(
                        "tune", task.name, *case, by=partial(_tuned, task, case, measured, folder)
                    )
        for task in tasks:
            seconds = measured("ours", LONG, task.name, *CASES[0])["seconds"]
            measured("fastai", task.name, by=partial(_fastai, task, seconds))
        _print_tables(tasks, measured)


def _ours(task, measured, folder):
    ours, (first, *others) = Ours(task, folder / "cache"), CASES
    for minutes in (LONG, SHORT):
        labelled = task.labelled(*first)
        cold = measured(
            "ours", minutes, task.name, *first, by=partial(ours.cold, labelled, minutes)
        )
        for case in others:
            replay = partial(ours.replay, task.labelled(*case), cold if minutes == SHORT else None)
            measured("ours", minutes, task.name, *case, by=replay)


def _scripts(task, measured, folder):
    def speed(network):
        return {"seconds_each": frozen.extract(network, task.train[:TIMED_PHOTOS])[1]}

    def script(network, case):
        features, photos = Features(network, task, folder), task.train + task.labelled(*case)
        model = frozen.classifier(features.of(photos), [photo.label for photo in photos])
        return {
            "accuracy": task.accuracy(model.predict(features.of(task.scored))),
            "seconds": len(photos) * measured("speed", network)["seconds_each"] + SCRIPT_SECONDS,
        }

    for network in frozen.NETWORKS:
        measured("speed", network, by=partial(speed, network))
        for case in CASES:
            measured("script", network, task.name, *case, by=partial(script, network, case))


def _fastai(task, seconds):
    from tests.benchmarks.rival_scripts.fine_tune import predictions

    answers, took = predictions(task.train + task.labelled(*CASES[0]), task.scored, seconds)
    return {"accuracy": task.accuracy(answers), "seconds": took}


def _tuned(task, case, measured, folder):
    """It searches the networks whose features it has time for, the strongest first."""
    photos, features, seconds = task.train + task.labelled(*case), {}, SEARCH_SECONDS
    for network in frozen.NETWORKS:
        if seconds + (own := measured("script", network, task.name, *case)["seconds"]) <= 60 * LONG:
            features[network], seconds = Features(network, task, folder), seconds + own
    labels, shifted = np.array([p.label for p in photos]), np.arange(len(photos)) >= len(task.train)
    by_network = {network: own.of(photos) for network, own in features.items()}
    best = tune_optuna.search(by_network, labels, shifted, seed=case[1])
    model = tune_optuna.fit(best, by_network[best["network"]], labels, shifted)
    answers = model.predict(features[best["network"]].of(task.scored))
    return {"accuracy": task.accuracy(answers), "seconds": seconds, **best}


def _print_tables(tasks, measured):
    def accuracy(*name, setting):
        return 100 * fmean(
            measured(*name, *case)["accuracy"] for case in CASES if case[0] == setting
        )

    for minutes in (LONG, SHORT):
        print(f"\nAccuracy on the unseen half, %, in {minutes} minutes")
        print("| Task | Shifted photos | augtune | Best script | Tune and Optuna | Lead |")
        errors = {}
        for task in tasks:
            for setting in ("none", "few", "half"):
                fitting = [
                    network
                    for network in frozen.NETWORKS
                    if measured("script", network, task.name, setting, 0)["seconds"] <= 60 * minutes
                ]
                scripts = {n: accuracy("script", n, task.name, setting=setting) for n in fitting}
                network = max(scripts, key=scripts.get)
                tuned = accuracy("tune", task.name, setting=setting) if minutes == LONG else 0
                ours, best = (
                    accuracy("ours", minutes, task.name, setting=setting),
                    max(scripts[network], tuned),
                )
                print(
                    f"| {task.name} | {setting} | {ours:.1f} | {scripts[network]:.1f} ({network}) "
                    f"| {f'{tuned:.1f}' if tuned else '-'} | {ours - best:+.1f} |"
                )
                if setting == "few":
                    rivals = scripts | {"Tune and Optuna": tuned, "the best on each task": best}
                    for name, own in {"augtune": ours, **rivals}.items():
                        errors.setdefault(name, []).append(100 - own)
        means = {name: fmean(own) for name, own in errors.items() if len(own) == len(tasks)}
        ours = means.pop("augtune")
        print(f"Mean error with 4 a class: {ours:.2f}, which is")
        for name in sorted(means, key=means.get)[:2]:
            print(f"  {ours / means[name]:.2f} times the {means[name]:.2f} of {name}")
    print("\nThe cold runs, with 4 labelled photos a class")
    for task in tasks:
        for minutes in (LONG, SHORT):
            run = measured("ours", minutes, task.name, *CASES[0])
            print(
                f"{task.name}, {minutes} minutes: {run['seconds']:.0f} s and "
                f"{run['refit_seconds']:.0f} s to refit, {run['name']} "
                f"on {run['images']:,} images, {100 * run['accuracy']:.1f}%"
            )
        fastai = measured("fastai", task.name)
        print(f"{task.name}, fastai: {fastai['seconds']:.0f} s, {100 * fastai['accuracy']:.1f}%")
