"""The sentences that open a report: what to use, how accurate it is, and what it gains."""

from collections.abc import Iterator

from search.display import counted, percent, policy_text
from search.report.contents import Report
from search.report.race import ModelSummary
from search.sweep.baselines import FROZEN, NO_SHIFTED
from search.sweep.starts import searched_part
from search.verdict.intervals import Interval
from search.verdict.judge import SEARCHED, Difference, PolicyResult

INTERVAL = "95% interval"


def conclusion(report: Report) -> Iterator[str]:
    """The sentences that state the recommended policy and how it compares with each baseline."""
    if not report.recommended:
        return
    best = report.named(report.recommended)
    assert best
    if report.model:
        yield _what_to_use(report.model, best)
        yield _accuracy(report, best)
        yield _sources_of_gain(report, best)
    else:
        yield from _against_baselines(report, best)
    yield from _on_resolution(report, best)
    yield from _on_sharing(report)


def _what_to_use(model: ModelSummary, best: PolicyResult) -> str:
    settings = {k: v for k, v in searched_part(best.settings or {}).items() if k != "method"}
    how = "frozen"
    if model.method not in ("frozen", "probe"):
        own = best.name == SEARCHED and settings
        how = f"fine-tuned ({policy_text(settings)})" if own else "fine-tuned"
    if not model.head:
        return f"Use {model.start}, {how}."
    photos = counted(model.train_images or 0, "training photo")
    photos += f" and {counted(model.shifted_images, 'shifted one')}" if model.shifted_images else ""
    return (
        f"Use {model.start}, {how}, with a {model.head} regression classifier fitted on {photos}."
    )


def _accuracy(report: Report, best: PolicyResult) -> str:
    assert report.resolution
    images = counted(report.resolution.images, f"{part_name(report)} image")
    interval = f"{INTERVAL} {span(best.interval)}"
    text = f"It is right on {percent(best.test_accuracy)}% of {images} ({interval})"
    by_split = {n: p.test_accuracy for n, s in report.splits.items() if (p := s.named(best.name))}
    if len(by_split) < 2:
        return f"{text}."
    worst = min(by_split, key=by_split.__getitem__)
    return (
        f"{text}, as the mean of {len(by_split)} sets; the worst is {worst}, "
        f"with {percent(by_split[worst])}%."
    )


def _sources_of_gain(report: Report, best: PolicyResult) -> str:
    """Each baseline lacks one thing that the recommended model has."""
    tuned = (
        "the tuned classifier"
        if report.model and report.model.method == "frozen"
        else "fine-tuning"
    )
    sources = {
        NO_SHIFTED: ("training on shifted photos", "without them"),
        FROZEN: (tuned, "for plain logistic regression on the same network and photos"),
        "none": ("augmentation", "with flips only"),
    }
    clauses = []
    for name, gap in (best.objective or best).versus.items():
        baseline = report.named(name)
        assert baseline
        if best.name == SEARCHED and name in sources:
            cause, without = sources[name]
            score = baseline.objective.score if baseline.objective else baseline.test_accuracy
            real = report.seeds > 1 and (gap.beats or gap.interval[1] < 0)
            clauses.append(
                f"{cause} {'gains' if gap.difference >= 0 else 'loses'} "
                f"{100 * abs(gap.difference):.1f} points ({span(gap.interval, '+')}"
                f"{'' if real else ', within the noise'}), from {percent(score)}% {without}"
            )
        else:
            clauses.append(_gain_text(name, gap, report.seeds))
    measure = f" ({objective_name(report)})" if best.objective else ""
    if not clauses:
        return "No baseline was measured, so there is no gain to report."
    return f"On those images{measure}, {'; '.join(clauses)}."


def _against_baselines(report: Report, best: PolicyResult) -> Iterator[str]:
    own = best.name == SEARCHED
    detail = policy_text(best.settings) if own and best.settings else ""
    detail = "each split's own winner" if own and best.settings is None else detail
    chosen = (
        "chosen on the validation set"
        if report.evaluation.holds_out
        else "selected on the reported images"
    )
    yield f"Recommended: {policy_title(best.name)}{f' ({detail})' if detail else ''}, {chosen}."
    yield _accuracy(report, best)
    measure = f" ({objective_name(report)})" if best.objective else ""
    for baseline, gap in (best.objective or best).versus.items():
        yield f"On the {part_name(report)} set{measure}, {_gain_text(baseline, gap, report.seeds)}."


def _gain_text(baseline: str, gap: Difference, seeds: int) -> str:
    """The gain over one baseline, its interval, and whether it is more than noise."""
    name = "the paper's settings" if baseline == "paper" else policy_title(baseline)
    points = f"{100 * abs(gap.difference):.1f} points"
    interval = f"({INTERVAL} {span(gap.interval, '+')})"
    if gap.beats:
        return f"it beats {name} by {points} {interval}"
    if gap.interval[1] < 0 and seeds > 1:
        return f"it is worse than {name} by {points} {interval}"
    direction = "gain over" if gap.difference >= 0 else "loss against"
    caveat = "which is within the noise" if seeds > 1 else "which may be noise with only one seed"
    return f"its {direction} {name} is {points}, {caveat} {interval}"


def _on_resolution(report: Report, best: PolicyResult) -> Iterator[str]:
    """If no difference is significant, says how large one could have gone undetected."""
    gaps = list((best.objective or best).versus.values())
    if (searched := report.named(SEARCHED)) and searched is not best:
        gaps.append((searched.objective or searched).versus[best.name])
    intervals = [gap.interval for gap in gaps]
    if not report.resolution or not gaps or any(low > 0 or high < 0 for low, high in intervals):
        return
    images = counted(report.resolution.images, f"{part_name(report)} image")
    if report.resolution.difference >= 1:
        yield (
            f"With {images}, no difference of any size could have been detected, so this "
            "recommendation is a guess. Add shifted images."
        )
        return
    margin = min(high - low for low, high in intervals) / 2
    yield (
        f"With {images} and {counted(report.seeds, 'seed')}, a difference under about "
        f"{100 * margin:.1f} points cannot be detected, so the policies may still differ."
    )


def _on_sharing(report: Report) -> Iterator[str]:
    costs = {name: d.sharing_cost for name, d in report.datasets.items() if d.sharing_cost}
    shared = report.named(SEARCHED)
    if not costs or not shared:
        return
    policy = f" ({policy_text(shared.settings or {})})" * (report.recommended != SEARCHED)
    significant = [
        f"{name} {100 * cost.difference:.1f} points" for name, cost in costs.items() if cost.beats
    ]
    if significant:
        yield (
            f"Sharing the searched policy{policy} costs {', '.join(significant)}, "
            "compared with each dataset's own best policy."
        )
    else:
        yield f"No dataset's own best policy is measurably better than the shared one{policy}."


def policy_title(name: str) -> str:
    """A policy's name for use in a sentence, where "it beats none" would be misread."""
    return "flips only (none)" if name == "none" else name


def part_name(report: Report) -> str:
    return "shifted" if not report.evaluation.holds_out else "test"


def objective_name(report: Report) -> str:
    """Empty for plain accuracy."""
    parts = [report.metric] if report.metric != "accuracy" else []
    return ", ".join(parts + (["worst split"] if report.combine == "worst" else []))


def span(interval: Interval, sign: str = "") -> str:
    return f"{100 * interval[0]:{sign}.1f} to {100 * interval[1]:{sign}.1f}"
