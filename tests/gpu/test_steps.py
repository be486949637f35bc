"""A few steps of each kind of training, from the same weights and batches as on the CPU."""

import gc
import io

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from pipelines.images.batches import Images
from pipelines.models.zoo import model_for
from pipelines.training.trainer import Trainer
from tests.support import settings_of

CLASSES, BATCH, STEPS = 4, 16, 5
CPU, CUDA = torch.device("cpu"), torch.device("cuda")
KINDS = {
    "plain": {},
    "augmented": {"changes": {"prime.depth": 2, "prime.colour_cutoff": 5, "zoom.max": 2.0}},
    "adversarial": {"radius": 0.2},
    "frozen_stages": {"frozen": 2},
    "plateau_no_momentum": {"changes": {"train.schedule": "plateau", "train.momentum": 0.0}},
    "images_on_the_host": {"room": 0},
}
# The limit on the error of the change in the weights, relative to that change's norm.
PRECISIONS = {
    "float32": (None, 0.02),
    "bfloat16": (torch.bfloat16, 0.25),
    "float16": (torch.float16, 0.1),
}


def trainer_on(device, changes=None, radius=0, frozen=0, room=np.inf):
    shared = {"image_size": 32, "train.batch_size": BATCH, "train.lr": 0.01}
    settings, rows = settings_of(shared | (changes or {})), np.arange(BATCH * STEPS)
    random, side, labels = np.random.default_rng(0), settings.preprocessing.size, rows % CLASSES
    colours = random.uniform(60, 200, (CLASSES, 1, 1, 3))
    pixels = random.normal(colours[labels], 30, (len(rows), side, side, 3))
    images = Images.place(pixels.clip(0, 255).astype(np.uint8), device, room)
    torch.manual_seed(0)
    model = model_for(settings, CLASSES)
    model.freeze(frozen)
    return Trainer(model, images, labels, rows, settings, 0, radius)


def weights_of(trainer):
    return parameters_to_vector(p.detach().contiguous() for p in trainer.model.parameters()).cpu()


def update_in_an_epoch(trainer):
    before = weights_of(trainer)
    assert trainer.train_epoch().isfinite()
    return weights_of(trainer) - before


def relative_error(found, expected):
    return (found.cpu() - expected.cpu()).norm() / expected.cpu().norm()


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_training_follows_the_cpu(kind, precision, device, use_precision, check_difference):
    half, limit = PRECISIONS[precision]
    if half and device == CPU:
        pytest.skip("half precision is compared on a GPU")
    use_precision(half)
    reference, trainer = (trainer_on(place, **KINDS[kind]) for place in (CPU, device))
    expected, found = update_in_an_epoch(reference), update_in_an_epoch(trainer)
    check_difference(relative_error(found, expected), limit)
    assert relative_error(trainer.logits(trainer.rows), reference.logits(trainer.rows)) < limit


@pytest.mark.gpu
@pytest.mark.parametrize(
    "direction", [(CPU, CUDA), (CUDA, CPU), (CUDA, CUDA)], ids=["to", "from", "on"]
)
def test_a_checkpoint_resumes_across_devices(direction, use_precision, check_difference):
    use_precision(None)
    unbroken, resumed = map(trainer_on, direction)
    unbroken.train_epoch()
    torch.save(unbroken.state(), file := io.BytesIO())
    resumed.restore(torch.load(io.BytesIO(file.getvalue()), "cpu", weights_only=True))
    error = relative_error(update_in_an_epoch(resumed), update_in_an_epoch(unbroken))
    check_difference(error, 0 if direction == (CUDA, CUDA) else 0.02)


@pytest.mark.gpu
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=["bfloat16", "float16"])
@pytest.mark.parametrize("room", [0, np.inf], ids=["streamed", "resident"])
def test_an_epoch_never_waits_for_the_gpu(half, room, use_precision):
    use_precision(half)
    trainer = trainer_on(CUDA, {"prime.depth": 3, "zoom.max": 2.0}, radius=0.2, room=room)
    trainer.train_epoch()
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.train_epoch()
        trainer.logits(trainer.rows)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.gpu
def test_one_trial_after_another_takes_no_more_memory():
    gc.collect()
    reserved = []
    for _ in range(6):
        trainer_on(CUDA).train_epoch()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= reserved[1]


@pytest.mark.gpu
def test_data_parallel_training_on_one_rank_follows_plain_training(
    tmp_path, monkeypatch, use_precision, check_difference
):
    use_precision(None)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    plain = trainer_on(CUDA, radius=0.2)
    expected, logits = update_in_an_epoch(plain), plain.logits(plain.rows)
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/group", world_size=1, rank=0)
    try:
        parallel = trainer_on(CUDA, radius=0.2)
        check_difference(relative_error(update_in_an_epoch(parallel), expected), 1e-3)
        assert relative_error(parallel.logits(plain.rows), logits) < 1e-3
    finally:
        torch.distributed.destroy_process_group()
