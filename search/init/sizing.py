"""Chooses a number of trials and epochs that this machine can finish in a short time."""

from dataclasses import dataclass

# Training images a second, as rough guides. `augtune check` measures the real pace.
PER_CORE, PER_GPU = 2000, 2000
CPU_MINUTES, GPU_MINUTES = 8, 60
VERDICT_RUNS = 18
# (trials, epochs), largest first. Even the smallest may exceed the target time.
BUDGETS = ((24, 20), (16, 20), (16, 12), (12, 8), (8, 6))


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: int

    @classmethod
    def detect(cls) -> Machine:
        import torch

        from search.runtime.ray_internals import usable_cpus

        return cls(usable_cpus(), torch.cuda.device_count())

    def budget(self, images: int) -> tuple[int, int]:
        """Trials and epochs, for runs that together train on this many images an epoch."""
        return next((own for own in BUDGETS if self.affords(images, *own)), BUDGETS[-1])

    def affords(self, images: int, trials: int, epochs: int) -> bool:
        in_a_minute = 60 * (self.gpus * PER_GPU if self.gpus else self.cores * PER_CORE)
        minutes = GPU_MINUTES if self.gpus else CPU_MINUTES
        return images * epochs * (trials + VERDICT_RUNS) <= in_a_minute * minutes
