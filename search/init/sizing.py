"""Chooses a network and a budget that this machine gets through in a short while."""

from dataclasses import dataclass

# Training images a second, as rough guides. `augtune check` measures the real pace.
PER_CORE, PER_GPU = 2000, 2000
CPU_MINUTES, GPU_MINUTES = 8, 60
VERDICT_RUNS = 18
# From the most generous. Even the last may take longer than was wished.
BUDGETS = ((24, 20), (16, 20), (16, 12), (12, 8), (8, 6))


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: int

    @classmethod
    def this_one(cls) -> Machine:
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
