"""The features that the scripts are replayed on. They come from augtune's cache, to halve the wait."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from pipelines.frozen.embedding import FrozenFeatures
from pipelines.resources import Resources
from pipelines.storage import Location
from search.engine.planner import Planner
from tests.benchmarks.rival_scripts.frozen import SIZE, extract
from tests.support import prepared


class Features:
    """One network's features of all of a task's photos."""

    def __init__(self, network, task, folder):
        photos = [*task.train, *task.offered, *task.scored]
        if not (file := folder / f"{task.name}-{network}.npy").exists():
            values = _embedded(network, task, folder / "cache")
            own = torch.from_numpy(extract(network, photos[:4])[0])
            agreement = torch.cosine_similarity(own, torch.from_numpy(values[:4])).min()
            assert agreement > 0.99, f"{network}: the script's own features differ ({agreement})"
            np.save(file, values)
        self.values, self.rows = np.load(file), {photo: row for row, photo in enumerate(photos)}

    def of(self, photos):
        return self.values[[self.rows[photo] for photo in photos]]


def _embedded(network, task, cache):
    photos = [*task.train, *task.offered, *task.scored]
    with tempfile.TemporaryDirectory() as scratch:
        table = {
            "path": [str(photo.file) for photo in photos],
            "label": [photo.label for photo in photos],
            "split": ["train" if at < len(task.train) else "shifted" for at in range(len(photos))],
        }
        pq.write_table(pa.table(table), manifest := Path(scratch, "photos.parquet"))
        start = {"model": network, "image_size": SIZE}
        data = {"kind": "table", "path": str(manifest)}
        inputs = prepared(
            {"data": [data], "starts": [start], "method": "frozen", "cache": str(cache)}
        )
        policies = dict.fromkeys(inputs.data.splits, inputs.sweep.start_policies()[0])
        (plan,) = Planner(inputs, Location(scratch)).plans(policies, 0, "benchmark")
        dataset = inputs.data.datasets[plan.job.dataset]
        rows = {path: at for at, path in enumerate(dataset.collection.manifest["path"].to_pylist())}
        features = FrozenFeatures(plan.job, dataset, Resources(torch.get_num_threads()))
        return features.of(np.array([rows[path] for path in table["path"]]))
