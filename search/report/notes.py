"""What a reader must know before trusting a report's figures."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator

import pyarrow.compute as pc

from pipelines.settings import PROTOCOLS
from search.display import counted
from search.record import DatasetSummary, Launch
from search.sweep.baselines import FROZEN, NO_SHIFTED, without_augmentation
from search.verdict.evidence import Evidence
from search.verdict.winners import other_differences, winners_by_split

_HEAD_BASELINES = {
    FROZEN: "logistic regression on the frozen network, given the same photos as the searched model",
    NO_SHIFTED: "the searched model, trained without any shifted photo",
}


def notes_on(launch: Launch, evidence: Evidence, trials: int) -> Iterator[str]:
    yield from _on_data(launch.datasets)
    if not PROTOCOLS[launch.settings["protocol"]].holds_out:
        yield (
            "Paper protocol: the same images were used to select the epochs and policies and to "
            "report their accuracy, so every figure is optimistic."
        )
    yield from _on_probes(evidence)
    if evidence.rows:
        yield from _on_baselines(evidence, launch)
        yield from _on_verdict(evidence, trials)


def _on_data(datasets: list[DatasetSummary]) -> Iterator[str]:
    """Notes on the data. One that applies to all translated variants of a dataset is given once."""
    families = defaultdict(list)
    for dataset in datasets:
        families[dataset.base].append(dataset)
    for base, family in families.items():
        whole = base if len(family) > 1 else family[0].name
        if family[0].synthetic:
            yield f"{whole} is synthetic data, which says nothing about real photos."
        shared = [note for note in family[0].notes if all(note in d.notes for d in family)]
        yield from (f"{whole}: {note}." for note in shared)
        yield from (f"{d.name}: {n}." for d in family for n in d.notes if n not in shared)
    if skipped := {fault for dataset in datasets for fault in dataset.skipped}:
        yield (
            f"Skipped {counted(len(skipped), 'image')} that could not be read. The query "
            '"FROM skipped" names them.'
        )


def _on_probes(evidence: Evidence) -> Iterator[str]:
    fits = evidence.record.read("probes", ["run_id", "converged"])
    if stuck := fits.filter(~pc.field("converged"))["run_id"].to_pylist():
        in_verdict = len(evidence.runs.keys() & stuck)
        yield (
            f"The SVM did not converge in {len(stuck):,} of {counted(len(fits), 'run')}"
            + (f" ({in_verdict:,} in the verdict)" if in_verdict else "")
            + ", whose accuracy may be too low. Lower probe.c or probe.c_max, and keep "
            'probe.unit_length on. The query "FROM probes WHERE NOT converged" lists them.'
        )


def _on_baselines(evidence: Evidence, launch: Launch) -> Iterator[str]:
    tuned = list(without_augmentation(launch.settings["space"]))
    winners = winners_by_split(evidence)
    differences = other_differences(evidence, winners) if winners else {}
    baselines = len(differences)
    for name, meaning in _HEAD_BASELINES.items():
        if name not in launch.settings["policies"] and differences.pop(name, None) is not None:
            yield f"The baseline {name} is {meaning}."
    if alike := [name for name, keys in differences.items() if not keys]:
        who = f"Each of {', '.join(alike)}" if alike[1:] else f"The baseline {alike[0]}"
        who = "Every baseline" if len(alike) == baselines else who
        how = f": it was trained with the same {', '.join(tuned)}" if tuned else ""
        yield f"{who} differs from the searched policy in the augmentation alone{how}."
    for name, keys in differences.items():
        if keys:
            yield (
                f"The baseline {name} also differs from the searched policy in {', '.join(keys)}, "
                "so the gap between them is not due to the augmentation alone."
            )


def _on_verdict(evidence: Evidence, trials: int) -> Iterator[str]:
    if (then := evidence.rows[0]["after_trials"]) < trials:
        yield f"This verdict was reached after {then} trials. Run the sweep again to update it."
    for candidate in evidence.candidates:
        if fault := evidence.fault(candidate):
            yield f"Left out: {candidate.name}, which {fault}."
    if len({row["seed"] for row in evidence.rows}) == 1:
        yield (
            "With one seed, the variation between training runs cannot be measured, so no gain "
            "is reported as real. Raise search.seeds to 2 or more."
        )
    runs = [evidence.runs[row["run_id"]] for row in evidence.rows if row["run_id"] in evidence.runs]
    seeds_of_source = Counter(source for source, _ in {(r["source_id"], r["seed"]) for r in runs})
    kinds = {json.loads(run["settings"])["source.kind"] for run in runs} - {"none", "pretrain"}
    if kinds or any(count > 1 for source, count in seeds_of_source.items() if source):
        yield (
            "All seeds start from the same pre-trained weights, so the result holds for that "
            "one source model."
        )
