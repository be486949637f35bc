import io
from contextlib import nullcontext

import pytest
import torch
from timm.optim import param_groups_layer_decay
from timm.scheduler import CosineLRScheduler

from pipelines.models.zoo import build_model
from pipelines.resources import Resources
from pipelines.storage import Location
from pipelines.training import trainer as training
from pipelines.training.loop import trainer_for
from pipelines.training.optimizer import build_optimizer, set_rate
from pipelines.training.schedule import Plateau, rate_at
from search.engine.planner import Planner
from tests.support import prepared, settings_of, tiny_sweep

CPU = torch.device("cpu")
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
OPTIONS = {"schedule": "cosine", "warmup": 0.25, "layer_decay": 0.8, "label_smoothing": 0.1}


def train_settings(**changes):
    return settings_of({f"train.{name}": value for name, value in changes.items()}).train


def by_parameter(groups, *keys):
    return {id(p): tuple(group[k] for k in keys) for group in groups for p in group["params"]}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("sgd", 0.1, 0, 1, 0)),
        ({"model": DINOV2}, ("sgd", 0.005, 0, 1, 0)),
        ({"train.optimizer": "adamw"}, ("adamw", 1e-3, 0.1, 1, 0)),
        ({"model": DINOV2, "train.optimizer": "adamw"}, ("adamw", 3e-5, 0.1, 0.75, 0)),
        ({"model": DINOV2, "method": "lp_ft"}, ("adamw", 3e-5, 0.1, 0.75, 0.1)),
        (
            {"model": "deit_tiny_patch16_224.fb_in1k", "method": "lp_ft"},
            ("adamw", 1e-4, 0.1, 0.75, 0.1),
        ),
        ({"model": "resnet18.tv_in1k", "method": "lp_ft"}, ("adamw", 2e-4, 0.1, 1, 0.1)),
        (
            {"model": DINOV2, "method": "lp_ft", "train.optimizer": "sgd", "train.warmup": 0},
            ("sgd", 3e-4, 0, 0.75, 0.1),
        ),
    ],
)
def test_the_defaults_follow_the_method_and_the_network(given, expected):
    own = settings_of(given).train
    assert (own.optimizer, own.lr, own.warmup, own.layer_decay, own.label_smoothing) == expected


@pytest.mark.parametrize("warmup", [0, 0.2])
def test_warm_up_and_cosine_decay_are_timms(warmup):
    train = train_settings(epochs=5, lr=0.3, schedule="cosine", warmup=warmup)
    optimizer, steps = torch.optim.SGD([torch.zeros(1)], lr=0.3), round(50 * warmup)
    reference = CosineLRScheduler(optimizer, 50 - steps, warmup_t=steps, warmup_prefix=True)
    for step in range(50):
        reference.step(step)
        expected = optimizer.param_groups[0]["lr"]
        assert rate_at(train, step / 10, Plateau()) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("schedule", "rates"), [("linear", [0, 0.5, 1, 0.5]), ("plateau", [0, 0.5, 1, 1])]
)
def test_the_other_schedules_warm_up_too(schedule, rates):
    train = train_settings(epochs=4, lr=1, schedule=schedule, warmup=0.5)
    assert [rate_at(train, epoch, Plateau()) for epoch in range(4)] == rates


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "resnet18"])
def test_each_parameters_rate_and_decay_are_timms(name):
    model = build_model(name, 3, 32)
    train = train_settings(optimizer="adamw", layer_decay=0.75, weight_decay=0.05)
    set_rate(optimizer := build_optimizer(model, train, CPU), 1)
    listed = getattr(model.network, "no_weight_decay", tuple)()
    expected = param_groups_layer_decay(model.network, 0.05, listed, layer_decay=0.75)
    assert by_parameter(optimizer.param_groups, "lr", "weight_decay") == by_parameter(
        expected, "lr_scale", "weight_decay"
    )


def test_adamw_takes_its_formulas_first_step_by_stage_and_skips_frozen_ones():
    model = build_model("small", 3, 16).double()
    model.freeze(1)
    train = train_settings(optimizer="adamw", layer_decay=0.5, weight_decay=0.1)
    set_rate(optimizer := build_optimizer(model, train, CPU), 0.01)
    scales = {"stage1": 0, "stage2": 0.125, "stage3": 0.25, "stage4": 0.5, "head": 1}
    expected = {}
    for name, parameter in model.network.named_parameters():
        parameter.grad = gradient = torch.randn_like(parameter)
        rate, decay = 0.01 * scales[name.split(".")[0]], 0.1 * (parameter.ndim > 1)
        expected[name] = parameter * (1 - rate * decay) - rate * gradient / (gradient.abs() + 1e-8)
    optimizer.step()
    torch.testing.assert_close(dict(model.network.named_parameters()), expected, rtol=0, atol=1e-9)


@pytest.fixture
def trainer_with(photos, tmp_path, monkeypatch):
    """Makes float32 trainers, which scale their loss as in float16 if `scaled`."""
    monkeypatch.setattr(training, "autocast", lambda device: nullcontext())

    def make(scaled=False, **train):
        monkeypatch.setattr(training, "half_precision", lambda _: torch.float16 if scaled else None)
        inputs = prepared(tiny_sweep(photos, train={"epochs": 4, "batch_size": 16} | train))
        (plan,) = Planner(inputs, Location(tmp_path)).plans({"shifted": {}}, 1, "verdict")
        dataset = inputs.data.datasets["shifted"]
        return trainer_for(plan.job, dataset, dataset.splits["shifted"], Resources())

    return make


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def test_the_loss_has_smoothed_labels(trainer_with):
    trainer = trainer_with(label_smoothing=0.3)
    images, labels = torch.rand(4, 3, 16, 16), torch.tensor([0, 1, 2, 0])
    targets = 0.7 * torch.eye(3)[labels] + 0.1
    expected = -(targets * trainer.model(images).double().log_softmax(1)).sum(1).mean()
    assert trainer._step(images, labels).item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("scaled", [False, True], ids=["float32", "scaled"])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_restored_trainer_goes_on_as_an_unbroken_one(trainer_with, optimizer, scaled):
    unbroken, resumed = (trainer_with(scaled, optimizer=optimizer, **OPTIONS) for _ in range(2))
    first = unbroken.train_epoch()
    resumed.restore(through_a_file(unbroken.state()))
    for _ in range(3):
        last = unbroken.train_epoch()
        resumed.train_epoch()
    assert last < first
    torch.testing.assert_close(
        resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_an_overflowing_first_step_is_skipped_in_every_group(trainer_with, optimizer, monkeypatch):
    plain, scaled = (trainer_with(on, optimizer=optimizer, **OPTIONS) for on in (False, True))
    overflow = next(scaled.model.parameters()).register_hook(lambda gradient: gradient + torch.inf)
    with monkeypatch.context() as patch:  # Uninitialised memory can hold anything.
        patch.setattr(torch, "empty_like", lambda like: torch.full_like(like, torch.nan))
        scaled._step(torch.rand(4, 3, 16, 16), torch.tensor([0, 1, 2, 0]))
    overflow.remove()
    assert scaled.scaler.get_scale() == 2**15
    plain.train_epoch(), scaled.train_epoch()
    torch.testing.assert_close([*scaled.model.parameters()], [*plain.model.parameters()])


def test_a_checkpoint_without_rate_scales_resumes(trainer_with):
    unbroken, resumed = trainer_with(), trainer_with()
    unbroken.train_epoch()
    state = through_a_file(unbroken.state())
    (group,) = state["optimizer"]["param_groups"]
    del group["lr_scale"]
    resumed.restore(state)
    assert resumed.train_epoch() == unbroken.train_epoch()
