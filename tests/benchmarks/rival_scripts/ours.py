"""augtune as a contender: `run DATA`, then `export --refit`, and that model's answers."""

import json
import os
import shutil
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.nn import functional

from pipelines.datasets.subsets import capped
from pipelines.storage import Location
from search import Results, load_model
from search.engine.steps.race.samples import Samples
from search.init.draft import draft_for
from search.inputs.datasets import SweepData
from search.record import Record
from search.runtime.local.start import environment
from search.sweep.loading import load_sweep
from search.sweep.starts import is_start_key
from tests.support import augtune, run_here


@contextmanager
def laid_out(task, labelled):
    """A scratch folder, whose `data` holds the photos as a user would arrange them."""
    several = len({photo.domain for photo in task.offered}) > 1
    with tempfile.TemporaryDirectory(prefix="augtune-rivals-") as scratch:
        for part, photos in (("train", task.train), ("shifted", labelled)):
            for photo in photos:
                domain = photo.domain if several and part == "shifted" else ""
                folder = Path(scratch, "data", part, domain, photo.label, photo.group)
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(photo.file, folder / photo.file.name)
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
            "accuracy": self.task.accuracy(self._answers(top / "out" / "export", chosen["name"])),
            "name": chosen["name"],
            "start": {key: value for key, value in policy.items() if is_start_key(key)},
            "images": samples.count(samples.sizes[-1]),
        }

    def _answers(self, export, start):
        """A frozen network's embeddings of the scored photos are computed once, by `predict`."""
        model, file = load_model(export, "cpu"), self.cache / f"{self.task.name} {start}.pt"
        frozen = model.settings.method == "frozen"
        if frozen and file.exists():
            head, features = model.network, functional.normalize(torch.load(file))
            scores = functional.linear(features, head.weight, head.bias)
            return [model.classes[at] for at in scores.argmax(1).tolist()]
        seen = []
        model.network.embedding.register_forward_hook(lambda *call: seen.append(call[2]))
        answers = [one.predicted for one in model.predict([p.file for p in self.task.scored])]
        if frozen:
            torch.save(torch.cat(seen), file)
        return answers
