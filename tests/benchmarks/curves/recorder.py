"""``python -m tests.benchmarks.curves.recorder TASK DATA`` trains the grid and writes TASK.parquet.

DATA holds `office/` and `eth80/`. It takes one core, and goes on from the file if that exists.
"""

import argparse
import tempfile
import time
from pathlib import Path

import pandas as pd

from pipelines import worker
from pipelines.jobs import Epoch
from pipelines.keys import key_of, seed_of
from pipelines.resources import Resources
from search.engine.planner import Planner
from search.record import Record, column_of
from search.sampler.policies import Policies
from tests.benchmarks.replay import CURVES, SEEDS, SHORT_SEEDS, SPACE, TASKS, policy_of
from tests.support import prepared


def office(data, scratch):
    folders = {"train": str(data / "office/amazon"), "shifted": str(data / "office/webcam")}
    return {"kind": "folders"} | folders, {"epochs": 10, "lr": 0.1}


def eth80(data, scratch):
    """Every third view of four objects of each category, and every fifth of the other six."""
    for category in sorted(path for path in (data / "eth80").iterdir() if path.is_dir()):
        for number in range(1, 11):
            part, step = ("train", 3) if number <= 4 else ("shifted", 5)
            folder = scratch / part / category.name / f"{category.name}{number}"
            folder.mkdir(parents=True)
            for view in sorted((category / folder.name).glob("*.jpg"))[::step]:
                (folder / view.name).symlink_to(view)
    folders = {part: str(scratch / part) for part in ("train", "shifted")}
    return {"kind": "folders"} | folders, {"epochs": 16, "lr": 0.1}


def containers(data, scratch):
    return {"kind": "rendered", "splits": ["S1"]}, {"epochs": 8, "lr": 0.05}


def record(task, data, scratch, file):
    entry, train = {"office": office, "eth80": eth80, "containers": containers}[task](data, scratch)
    # This protocol trains on all of train and scores the whole shifted set, the least noisy score.
    content = {"data": [entry], "image_size": 24, "train": train, "protocol": "paper"}
    inputs = prepared(content | {"space": SPACE})
    planner, (split,) = Planner(inputs, Record(scratch / "sweep").folder), inputs.data.splits
    rows = pd.read_parquet(file).to_dict("records") if file.exists() else []
    done = {(key_of(policy_of(row)), row["seed"], row["epochs"]) for row in rows}
    schedules = [(seed, train["epochs"]) for seed in SEEDS]
    for seed, epochs in schedules + [(seed, train["epochs"] // 4) for seed in SHORT_SEEDS]:
        for policy in Policies(inputs.sweep).each():
            if (key_of(policy), seed, epochs) in done:
                continue
            policies = {split: policy | {"train.epochs": epochs}}
            (plan,) = planner.plans(policies, seed_of("curves", seed), "search", 0)
            started = time.process_time()
            events = worker.execute(plan.job, inputs.data.datasets[plan.job.dataset], Resources())
            scores = [event.score for event in events if isinstance(event, Epoch)]
            run = {"seed": seed, "epochs": epochs, "scores": scores}
            settings = {column_of(key): value for key, value in policy.items()}
            rows.append(settings | run | {"seconds": round(time.process_time() - started, 2)})
            pd.DataFrame(rows).to_parquet(file, index=False, compression="zstd")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        file = CURVES / f"{options.task}.parquet"
        record(options.task, options.data.resolve(), Path(folder), file)
