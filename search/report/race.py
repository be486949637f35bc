"""What a report adds for a sweep that raced its starts: the race, and the recommended model."""

import json

from pydantic import BaseModel

from search.sweep.starts import start_name
from search.verdict.evidence import Evidence
from search.verdict.judge import PolicyResult


class StartResult(BaseModel):
    name: str
    status: str
    images_per_second: float | None
    val_images: int | None
    score: float | None
    note: str | None

    @property
    def has_left(self) -> bool:
        """Its note is then an error message, which is too long for a table."""
        return self.status in ("unavailable", "failed")


class ModelSummary(BaseModel):
    """How the recommended model was made, on the first split."""

    start: str
    method: str
    head: str | None = None  # ridge or logistic
    train_images: int | None = None
    shifted_images: int | None = None


def summary_of(policy: PolicyResult, evidence: Evidence) -> ModelSummary:
    split = next(iter(evidence.datasets))
    candidate = evidence.candidate(policy.name, policy.trial_id, split)
    run_id = candidate.runs[split][0]
    method = json.loads(evidence.runs[run_id]["settings"])["method"]
    heads = (row for row in evidence.record.rows("heads") if row["run_id"] == run_id)
    head = next(({"head": row["kind"]} | row for row in heads), {})
    return ModelSummary(start=start_name(candidate.policies[split]), method=method, **head)
