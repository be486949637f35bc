"""Prints the result of `augtune check`. Long lists are cut here, and complete in --json."""

from rich import filesize
from rich.console import Console

from search.check.cost import Cost
from search.check.findings import Check, SplitCounts
from search.display import counted, duration_text, printable, table_of
from search.verdict.intervals import ASSUMED_DISAGREEMENT, Resolution

MAX_CLASSES, MAX_NAMED = 30, 10


def print_check(check: Check, console: Console) -> None:
    def say(line: str = "") -> None:
        console.print(printable(line), soft_wrap=True)

    columns = ["split", "train", "of which in-domain", "val", "test", "classes"]
    rows = [
        [s.name, *(f"{n:,}" for n in (s.train, s.in_domain, s.val, s.test, len(s.classes)))]
        for s in check.splits
    ]
    console.print(table_of(columns, rows))
    for dataset in dict.fromkeys(split.dataset for split in check.splits):
        say()
        _print_classes([split for split in check.splits if split.dataset == dataset], console)
    say()
    for split in check.splits:
        for part, names in split.missing.items():
            more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
            say(f"{split.name}: {part} has no images of {', '.join(names[:MAX_NAMED])}{more}.")
    for note in check.notes:
        say(f"Note: {note}")
    copies = [f"{copy.image} is a copy of {copy.original}" for copy in check.copies or ()]
    alike = [f"{c.image} looks like {c.original}" for c in check.doubtful_copies or ()]
    for lines in (copies, alike, check.skipped):
        for line in lines[:MAX_NAMED]:
            say(f"  {line}")
        if len(lines) > MAX_NAMED:
            say(f"  and {len(lines) - MAX_NAMED:,} more, which --json lists")
    if check.copies is None:
        say("The images were not opened, so these counts include copies and unreadable files.")
    elif not copies and not alike:
        say("No shifted image is a copy of a training image.")
    say()
    say(_resolution_text(check.resolution))
    for line in _cost_lines(check.cost):
        say(line)


def _print_classes(splits: list[SplitCounts], console: Console) -> None:
    """Prints image counts by class. With many classes, shows those with the fewest training images."""
    shown = splits[:3]
    names = list(dict.fromkeys(name for split in shown for name in split.classes))
    rarest = sorted(names, key=lambda name: shown[0].by_class.get(name, {}).get("train", 0))
    rows = [
        [name, *(" / ".join(f"{n:,}" for n in s.by_class.get(name, {}).values()) for s in shown)]
        for name in (names if len(names) <= MAX_CLASSES else rarest[:MAX_CLASSES])
    ]
    console.print(table_of(["class", *(f"{s.name}: train / val / test" for s in shown)], rows))
    if len(names) > MAX_CLASSES or len(splits) > len(shown):
        console.print("--json has every class of every split.")


def _resolution_text(resolution: Resolution) -> str:
    images = f"The verdict will be measured on {counted(resolution.images, 'image')}"
    if resolution.difference >= 1:
        return (
            f"{images}: too few to show any difference between two policies in this sweep's "
            "objective. Add shifted images."
        )
    text = (
        f"{images}. To stand out from the noise, a gain must be about "
        f"{100 * resolution.difference:.1f} points or more, assuming that two policies disagree "
        f"on {ASSUMED_DISAGREEMENT:.0%} of the images."
    )
    if (alike := resolution.difference_if_alike) > 1.01 * resolution.difference:
        outcome = (
            "no gain can be shown" if alike >= 1 else f"it takes up to {100 * alike:.1f} points"
        )
        text += f" If neighbouring files or a group's images are alike, as in a video, {outcome}."
    return text


def _cost_lines(cost: Cost) -> list[str]:
    if cost.starts and cost.minutes:
        return [
            "",
            f"The race chooses from: {', '.join(cost.starts)}.",
            f"Time: at most about {duration_text(60 * cost.minutes)}. The sweep measures its speed "
            "and plans to fit that time.",
            f"Disk: {filesize.decimal(cost.store_bytes)} for the image stores, besides the weights.",
        ]
    search = "trials until the time is up"
    if cost.trials is not None and cost.search_runs is not None:
        search = f"{counted(cost.trials, 'trial')} in {counted(cost.search_runs, 'run')}"
    lines = ["", f"At most: {search}, then {counted(cost.verdict_runs, 'run')} for the verdict."]
    if cost.seconds is None or cost.disk_bytes is None:
        return [*lines, f"Disk: {filesize.decimal(cost.store_bytes)} for the image stores."]
    sources = f", with {counted(cost.source_models, 'source model')}" if cost.source_models else ""
    return [
        *lines,
        f"Time: about {duration_text(cost.seconds)}, {cost.slots} at a time on this machine's "
        f"{cost.device}{sources}.",
        f"Disk: about {filesize.decimal(cost.disk_bytes)}, of which "
        f"{filesize.decimal(cost.store_bytes)} are the image stores, now built.",
    ]
