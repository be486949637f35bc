import pytest

from pipelines.errors import InputError
from search.runtime.placement import MAX_GPUS_LABEL, missing_resources, place, with_labels
from search.sweep import ResourceSettings


@pytest.mark.parametrize(
    ("settings", "node", "slots", "request_"),
    [
        ({}, {"CPU": 8}, 8, {"CPU": 1}),
        ({"cpus_per_trial": 3}, {"CPU": 8}, 2, {"CPU": 3}),
        ({"max_concurrent": 3}, {"CPU": 8}, 3, {"CPU": 1}),
        ({}, {"CPU": 8, "GPU": 2}, 2, {"CPU": 1, "GPU": 1}),
        ({"trials_per_gpu": 3}, {"CPU": 2, "GPU": 2}, 6, {"CPU": 0.3333, "GPU": 0.3333}),
        ({"device": "cpu"}, {"CPU": 8, "GPU": 2}, 8, {"CPU": 1}),
    ],
)
def test_uses_the_gpus_when_there_are_any(settings, node, slots, request_):
    placement = place(ResourceSettings(**settings), [node])
    assert (placement.slots([node]), placement.request) == (slots, request_)
    assert bool(placement.resources.gpu_share) == ("GPU" in request_)


@pytest.mark.parametrize("settings", [{"device": "gpu"}, {"cpus_per_trial": 3}])
def test_a_request_that_cannot_be_met_is_named(settings):
    with pytest.raises(InputError, match=f"resources.{next(iter(settings))}"):
        place(ResourceSettings(**settings), [{"CPU": 2}, {"CPU": 2}])


def test_asks_for_what_the_heads_label_promises_unless_the_sweep_says_less():
    labels, node = {MAX_GPUS_LABEL: "8"}, {"CPU": 8, "GPU": 1}
    settings = with_labels(ResourceSettings(trials_per_gpu=2), labels)
    assert (missing_resources(settings, [{}]), missing_resources(settings, [{}, node])) == (
        {"GPU": 1},
        None,
    )
    assert place(settings, [{}, node]).slots([{}, node]) == 16
    assert with_labels(ResourceSettings(max_gpus=3), labels).max_gpus == 3
    with pytest.raises(InputError, match="is many"):
        with_labels(ResourceSettings(), {MAX_GPUS_LABEL: "many"})
