"""augtune as a contender: `run DATA`, then `export --refit`, and that model's answers."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.nn import functional

from pipelines.datasets.samples.subsets import capped
from pipelines.storage import Location
from search import Results, load_model
from search.engine.steps.race.samples import Samples
from search.init.draft import draft_for
from search.inputs.datasets import SweepData
from search.record import Record
from search.runtime.local.start import environment
from search.sweep.loading import load_sweep
from search.sweep.starts import is_start_key
from tests.benchmarks.rival_scripts.features import Features
from tests.benchmarks.rival_scripts.frozen import NETWORKS, SIZE
from tests.support import AUGTUNE, run_here

# One scored photo in this many also goes through the exported model's own `predict`.
CHECKED = 100


def augtune(*arguments, env):
    done = subprocess.run([AUGTUNE, *map(str, arguments)], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done


@contextmanager
def laid_out(task, labelled):
    """A scratch folder, whose `data` holds the photos as a user would arrange them."""
    # A few photos go into one folder, since a shifted set needs two of each class.
    several = labelled == task.offered and len({photo.domain for photo in labelled}) > 1
    with tempfile.TemporaryDirectory(prefix="augtune-rivals-") as scratch:
        for part, photos in (("train", task.train), ("shifted", labelled)):
            for photo in photos:
                domain = photo.domain if several and part == "shifted" else ""
                folder = Path(scratch, "data", part, domain, photo.label, photo.group)
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(photo.file, folder / f"{photo.domain}_{photo.file.name}")
        yield Path(scratch)


class Ours:
    """`cache` is filled by the cold runs, and then serves the replays."""

    def __init__(self, task, cache):
        self.task, self.cache = task, cache

    def cold(self, labelled, minutes):
        """Through the command line, with nothing cached but the downloads."""
        with laid_out(self.task, labelled) as top:
            variables = os.environ | {"AUGTUNE_CACHE": str(top / "cache")}
            started = time.monotonic()
            done = augtune(
                "run", top / "data", "--out", top / "out", "--minutes", minutes, env=variables
            )
            ran = time.monotonic()
            augtune("export", top / "out", "--refit", "--only", "model", env=variables)
            times = {"seconds": ran - started, "refit_seconds": time.monotonic() - ran}
            for section in ("features", "sources"):
                shutil.copytree(top / "cache" / section, self.cache / section, dirs_exist_ok=True)
            return self._result(top) | times | {"log": done.stderr + done.stdout}

    def replay(self, labelled, like=None):
        """In this process, on cached features. `like` is a cold run, whose limits it keeps."""
        with laid_out(self.task, labelled) as top, environment({"AUGTUNE_CACHE": str(self.cache)}):
            draft_for(str(top / "data")).write(Location(file := top / "sweep.yaml"))
            changes = []
            if like:
                samples = Samples(SweepData(load_sweep(file), Location(self.cache)).datasets, None)
                size = max(s for s in samples.sizes if samples.count(s) <= like["images"])
                changes = [
                    f"starts=[{json.dumps(like['start'])}]",
                    f"max_images={size}",
                    "method=frozen",
                ]
            run_here(file, top / "out", *changes, threads=torch.get_num_threads())
            Results(top / "out").export(only="model", refit=True)
            shutil.rmtree(self.cache / "stores")
            return self._result(top)

    def _result(self, top):
        record = Record(top / "out")
        (chosen,) = (row for row in record.rows("starts") if row["status"] == "chosen")
        policy = json.loads(chosen["policy"])
        datasets = SweepData(record.last_launch().sweep, Location(self.cache)).datasets
        samples = Samples({n: capped(d, policy["max_images"]) for n, d in datasets.items()}, None)
        return {
            "accuracy": self.task.accuracy(self._answers(top / "out" / "export")),
            "name": chosen["name"],
            "start": {key: value for key, value in policy.items() if is_start_key(key)},
            "images": samples.count(samples.sizes[-1]),
        }

    def _answers(self, export):
        """The exported head, on the cached features of a frozen network that the scripts use too."""
        model, scored = load_model(export, "cpu"), self.task.scored
        settings, head = model.settings, model.network
        shared = settings.source.weights in NETWORKS and settings.size == SIZE
        if settings.method != "frozen" or not shared:
            return [one.predicted for one in model.predict([photo.file for photo in scored])]
        features = Features(settings.source.weights, self.task, self.cache.parent).of(scored)
        unit = functional.normalize(torch.from_numpy(features))
        scores = functional.linear(unit, head.weight, head.bias)
        answers = [model.classes[at] for at in scores.argmax(1).tolist()]
        own = [one.predicted for one in model.predict([photo.file for photo in scored[::CHECKED]])]
        assert sum(a != b for a, b in zip(own, answers[::CHECKED], strict=True)) <= 1
        return answers
