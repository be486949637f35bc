"""Chooses the start by successive halving on frozen features, within the time that there is.

The favourite is the first start that is fast enough to see enough images. Later ones challenge it on
a small sample, and the better half goes on to a larger one. A small val part cannot rank close
networks, so a challenger wins only by a clear margin. The winner then embeds as many images as the
time allows, and every later run uses that sample.
"""

import json
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipelines.datasets.manifest import PARTS
from pipelines.datasets.samples.subsets import capped
from pipelines.errors import InputError, listing
from pipelines.fields import Flat
from pipelines.metrics import first_unbeaten, is_clear_gain
from search.display import counted, duration_text
from search.engine.planner import RACE
from search.engine.steps.race.samples import Samples
from search.engine.steps.race.track import RACED_PARTS, Entrant, Track
from search.engine.steps.step import Step, StepContext
from search.record import Row

CHOSEN = "chosen"
# A sample's size, as images for each class and at the least: the first, and one worth training on.
FIRST_SAMPLE, ENOUGH = (4, 40), (10, 100)
# How much the sample grows between the rounds of the race, and between the winner's own scores.
ROUND_GROWTH, WINNER_GROWTH = 3, 16
# The share of the budget that challengers get: when time is short, and when the favourite leaves some.
LEAST_SHARE, MOST_SHARE = 0.08, 0.3
TIMING_SECONDS, OVERTIME_SECONDS = 2, 5
# Loading a network takes seconds, so a round that has less than this is not begun.
SHORTEST_ROUND_SECONDS = 12


@dataclass(frozen=True)
class Choice:
    policy: Flat  # the start, and `max_images`
    images: dict[str, int]  # by part
    seconds_per_image: float


class RaceStep(Step):
    stage = RACE

    def __init__(self, context: StepContext) -> None:
        super().__init__(context)
        self._context, self.was_decided = context, False
        self._rounds: Iterator[None] = iter(())

    def start(self) -> None:
        self.was_decided = self._earlier_choice_stands()
        if not self.was_decided:
            self._rounds = self._race()

    @property
    def busy(self) -> bool:
        return self.queue.busy

    def advance(self) -> bool:
        return next(self._rounds, False) is None

    @cached_property
    def chosen(self) -> Choice:
        """Once the race has ended."""
        (row,) = (row for row in self.record.rows("starts") if row["status"] == CHOSEN)
        policy, images = json.loads(row["policy"]), dict.fromkeys(PARTS, 0)
        for dataset in self.inputs.data.datasets.values():
            splits = capped(dataset, policy["max_images"]).splits.values()
            for part in PARTS:
                images[part] += len({int(row) for split in splits for row in split.part(part)})
        return Choice(policy, images, 1 / row["images_per_second"])

    @cached_property
    def _samples(self) -> Samples:
        return Samples(self.inputs.data.datasets, self.inputs.sweep.max_images)

    @cached_property
    def _track(self) -> Track:
        return Track(self._context, self._samples)

    def _earlier_choice_stands(self) -> bool:
        """Whether an earlier launch raced the same starts, with as many minutes or more."""
        sweep, rows = self.inputs.sweep, self.record.rows("starts")
        raced = [json.loads(row["policy"]) for row in rows]
        starts = [{k: v for k, v in policy.items() if k != "max_images"} for policy in raced]
        if starts not in (sweep.start_policies(gpu=False), sweep.start_policies(gpu=True)):
            return False
        chosen = next(row for row in rows if row["status"] == CHOSEN)
        if chosen["minutes"] < sweep.minutes:
            return False
        split = next(iter(self.inputs.data.splits))
        settings = self.inputs.data.settings_for(split, json.loads(chosen["policy"]))
        file = self.inputs.weights.file_for(settings)
        return chosen["source_id"] == (file.stem if file else None)

    def _race(self) -> Iterator[None]:
        policies = self.inputs.sweep.start_policies(self.budget.hardware().gpu)
        entrants = [Entrant(policy, self._samples.nothing()) for policy in policies]
        favourite = yield from self._favourite(entrants)
        self._say_plan(favourite)
        later = [e for e in entrants[entrants.index(favourite) + 1 :] if e.status == "not raced"]
        winner = yield from self._halving(favourite, later)
        size = yield from self._fill(winner)
        winner.status, winner.note = CHOSEN, None
        winner.policy = winner.policy | {"max_images": self._samples.max_images(size)}
        self.record.replace("starts", [self._row(entrant) for entrant in entrants])
        self.progress.say(f"Starting from {winner.name}, with {self._extent(size)}")

    def _favourite(self, entrants: Sequence[Entrant]) -> Generator[None, None, Entrant]:
        """The first that works and has time for enough images, or failing that the fastest."""
        enough, slow = self._size(*ENOUGH), []
        for entrant in entrants:
            if not self._track.fetch(entrant):
                continue
            yield from self._track.embed([entrant], enough, TIMING_SECONDS, timed=True)
            if entrant.is_out:
                continue
            if (seconds := self._seconds_for(entrant, enough)) > self.budget.remaining:
                entrant.status = "too slow"
                entrant.note = f"it needs {duration_text(seconds)} for {self._extent(enough)}"
                self.progress.say(f"{entrant.name} is too slow: {entrant.note}")
                slow.append(entrant)
                if seconds < SHORTEST_ROUND_SECONDS:
                    break  # Loading another would cost more time than it could save.
            elif (yield from self._first_score(entrant)):
                return entrant
        for entrant in sorted(slow, key=lambda entrant: entrant.seconds_per_image or 0):
            if (yield from self._first_score(entrant, self._samples.sizes[0])):
                return entrant
        raise InputError(
            "None of the pre-trained networks can be used, and augtune does not start from random "
            "weights. Check the connection to huggingface.co, or download weights elsewhere and list "
            "them, as in starts: [{model: resnet18, source: {kind: file, path: resnet18.pth}}]."
            + listing([f"{entrant.name}: {entrant.note}" for entrant in entrants])
        )

    def _first_score(self, entrant: Entrant, size: int = 0) -> Generator[None, None, bool]:
        size = size or self._size(*FIRST_SAMPLE)
        yield from self._track.embed([entrant], size, math.inf, RACED_PARTS)
        if not entrant.is_out:
            yield from self._track.score([entrant], size)
        return not entrant.is_out

    def _halving(
        self, favourite: Entrant, challengers: list[Entrant]
    ) -> Generator[None, None, Entrant]:
        budget, size = self.budget, favourite.size or self._samples.sizes[0]
        spare = budget.remaining - self._seconds_for(favourite, self._samples.sizes[-1])
        needed = self._seconds_for(favourite, self._size(*ENOUGH))
        allowed = min(max(spare, LEAST_SHARE * budget.seconds), MOST_SHARE * budget.seconds)
        stop_at = max(budget.remaining - allowed, needed)  # in seconds that then remain
        # A user's own list is raced even so, since its scores are of interest.
        settled = self.inputs.sweep.starts == "auto" and self._is_unbeatable(favourite)
        for entrant in challengers:
            entrant.note = "val could not show a gain" if settled else "no time was left for it"
        if settled:
            return favourite
        field = [favourite]
        while challengers and budget.remaining - stop_at >= SHORTEST_ROUND_SECONDS:
            slots = budget.hardware().slots
            heat, challengers = challengers[:slots], challengers[slots:]
            heat = [entrant for entrant in heat if self._track.fetch(entrant)]
            field += yield from self._round(heat, size, budget.remaining - stop_at)
        leader = self._leader(field, size)
        while len(field := self._better_half(field, leader)) > 1 and size < self._samples.sizes[-1]:
            if leader is favourite and self._is_unbeatable(favourite):
                break
            size = self._samples.at_least(ROUND_GROWTH * size)
            # The favourite's images are needed anyway if it wins, so they are not counted.
            seconds = [self._seconds_for(entrant, size, RACED_PARTS) for entrant in field]
            if sum(seconds[1:]) > budget.remaining - stop_at or sum(seconds) > budget.remaining / 2:
                break
            field = yield from self._round(field, size, budget.remaining / 2)
            if favourite not in field:
                return self._leader(field, size) if leader.is_out and field else leader
            leader, earlier = self._leader(field, size), leader
            if leader is earlier and leader is not favourite:
                break
        return leader

    def _round(
        self, entrants: Sequence[Entrant], size: int, seconds: float
    ) -> Generator[None, None, list[Entrant]]:
        """Scores those that embed the sample within `seconds`, and returns them."""
        yield from self._track.embed(entrants, size, seconds, RACED_PARTS)
        ready = []
        for entrant in (entrant for entrant in entrants if not entrant.is_out):
            if self._samples.count(size, RACED_PARTS, entrant.cached):
                entrant.status, entrant.note = "too slow", "it did not finish its round in time"
            else:
                entrant.status, entrant.note = "raced", None
                ready.append(entrant)
        yield from self._track.score(ready, size)
        return [entrant for entrant in ready if not entrant.is_out]

    def _is_unbeatable(self, entrant: Entrant) -> bool:
        """Whether it has been scored on all of val, where even a perfect score is no clear gain."""
        sizes = entrant.size or 0, self._samples.sizes[-1]
        seen, total = (self._samples.count(size, ["val"]) for size in sizes)
        return seen == total and not is_clear_gain(1, entrant.score or 0, total)

    def _leader(self, field: Sequence[Entrant], size: int) -> Entrant:
        field[0].status = "raced"
        scores = [entrant.score or 0 for entrant in field]
        return field[first_unbeaten(scores, self._samples.count(size, ["val"]))]

    @staticmethod
    def _better_half(field: Sequence[Entrant], leader: Entrant) -> list[Entrant]:
        """The favourite stays, and so do the leader and a challenger that is ahead of it."""
        favourite, *others = field
        ranked = sorted(others, key=lambda entrant: -(entrant.score or 0))
        ahead = [entrant for entrant in ranked[:1] if (entrant.score or 0) > (leader.score or 0)]
        kept = [favourite, leader, *ahead, *ranked[: len(ranked) // 2]]
        return [entrant for entrant in field if entrant in kept]

    def _fill(self, winner: Entrant) -> Generator[None, None, int]:
        """Embeds as many images as leave time to fit the heads, and returns that sample's size."""
        samples, everything = self._samples, self._samples.sizes[-1]
        if missing := samples.count(self._fits(winner, everything), cached=winner.cached):
            self.progress.begin_images(f"Embedding images with {winner.name}", missing)
            self._track.counts_images = True
        while True:
            # Fitting a head is timed again as the sample grows, since on a GPU it is most of the cost.
            target = samples.at_least(WINNER_GROWTH * (winner.size or 0))
            seconds = self.budget.remaining - self._head_seconds(winner, self._fits(winner, target))
            yield from self._track.embed([winner], target, seconds)
            # Where loading has used up the time, a few seconds more buy a far better model.
            yield from self._track.embed([winner], self._size(*ENOUGH), OVERTIME_SECONDS)
            size = samples.largest_within(winner.cached)
            if size < target or size == everything or self._fits(winner, everything) <= size:
                return size
            yield from self._track.score([winner], size)
            if winner.is_out:
                return size

    def _fits(self, entrant: Entrant, most: int) -> int:
        """The largest sample, up to `most`, that there is time to embed and fit heads on."""
        sizes, left = [size for size in self._samples.sizes if size <= most], self.budget.remaining
        in_time = (size for size in sizes if self._seconds_for(entrant, size) <= left)
        return max(in_time, default=sizes[0])

    def _seconds_for(self, entrant: Entrant, size: int, parts: Sequence[str] = PARTS) -> float:
        missing = self._samples.count(size, parts, entrant.cached)
        embedding = missing * (entrant.seconds_per_image or 0) / self.budget.hardware().slots
        return embedding + self._head_seconds(entrant, size)

    def _head_seconds(self, entrant: Entrant, size: int) -> float:
        """For the trial's head and then the verdict's three, from the entrant's latest.

        Most of a head's time goes to choosing its settings, on a bounded sample, so it grows slowly.
        """
        growth = math.sqrt(max(1, size / (entrant.size or size)))
        return (1 + math.ceil(3 / self.budget.hardware().slots)) * entrant.head_seconds * growth

    def _size(self, per_class: int, least: int) -> int:
        return self._samples.at_least(max(per_class * self._samples.classes, least))

    def _extent(self, size: int) -> str:
        used, total = (self._samples.count(s) for s in (size, self._samples.sizes[-1]))
        return f"all {total:,} images" if used == total else f"{used:,} of the {total:,} images"

    def _say_plan(self, favourite: Entrant) -> None:
        slots, size = self.budget.hardware().slots, self._fits(favourite, self._samples.sizes[-1])
        speed = slots / (favourite.seconds_per_image or math.inf)
        self.progress.say(
            f"Plan: {favourite.name} embeds {speed:,.1f} images a second on "
            f"{counted(slots, 'worker')}, so there is time for {self._extent(size)} "
            f"(about {duration_text(self._seconds_for(favourite, size))})."
        )
        self.progress.say(
            "Next: race the other networks and try fine-tuning, if there is time and val could show "
            "a gain. Then measure the best model on test."
        )

    def _row(self, entrant: Entrant) -> Row:
        seconds = entrant.seconds_per_image
        return {
            "name": entrant.name,
            "status": entrant.status,
            "images_per_second": seconds and 1 / seconds,
            "val_images": entrant.size and self._samples.count(entrant.size, ["val"]),
            "score": entrant.score,
            "note": entrant.note,
            "policy": json.dumps(entrant.policy),
            "source_id": entrant.source_id,
            "minutes": self.inputs.sweep.minutes,
        }
