import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional

from pipelines.models.zoo import build_model
from pipelines.resources import Resources
from pipelines.training.attack import pgd
from pipelines.training.loop import fit, trainer_for
from pipelines.worker import execute
from tests.support import prepared, tiny_sweep


@pytest.fixture
def case():
    images = torch.rand(16, 3, 24, 24).mul(1.2).sub(0.1).clamp(0, 1)
    return build_model("small", 4, 24).eval(), images, torch.randint(4, (16,))


@pytest.mark.parametrize("radius", [0.01, 0.5, 5])
def test_stays_in_its_ball_and_raises_every_loss(case, radius, device):
    model, images, labels = (part.to(device) for part in case)
    attacked = pgd(model, images, labels, radius)
    lengths = (attacked - images).flatten(1).norm(dim=1)
    assert radius / 2 < lengths.min() <= lengths.max() <= radius * 1.0001
    assert 0 <= attacked.min() <= attacked.max() <= 1
    before, after = (
        functional.cross_entropy(model(x), labels, reduction="none") for x in (images, attacked)
    )
    assert (after > before).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:foolbox")  # Its own imports from SciPy.
def test_agrees_with_foolbox(case):
    import foolbox

    model, images, labels = case
    attack = foolbox.attacks.L2PGD(rel_stepsize=2 / 3, steps=3, random_start=False)
    _, expected, _ = attack(
        foolbox.PyTorchModel(model, (0, 1), "cpu"), images, labels, epsilons=0.5
    )
    assert (pgd(model, images, labels, 0.5) - expected).abs().max() < 1e-3


def test_leaves_the_model_as_it_was(case):
    model, images, labels = case
    before = {key: value.clone() for key, value in model.train().state_dict().items()}
    pgd(model, images, labels, 1)
    assert model.training
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())
    assert all(parameter.grad is None for parameter in model.parameters())


def test_adversarial_pretraining_keeps_more_accuracy_under_attack(photos, tmp_path):
    from search.engine.planner import Planner  # Not at the top: `make gpu-check` loads this file.

    source = {"kind": "pretrain", "format": "shapes", "train": {"epochs": 15, "lr": 0.05}}
    inputs = prepared(tiny_sweep(photos, image_size=24, source=source))
    accuracy = {}
    for epsilon in (0.0, 4.0):
        policy = {"source.epsilon": epsilon}
        (plan,) = Planner(inputs, tmp_path).plans({"shifted": policy}, 0, "verdict")
        job, dataset = plan.pretraining, inputs.data.all_datasets[plan.pretraining.dataset]
        (split,) = dataset.splits.values()
        assert job.radius == pytest.approx(epsilon * 24 / 224)
        trainer = trainer_for(job, dataset, split, Resources(), job.radius)
        list(fit(job, trainer, dataset, split, Resources()))
        images = trainer.view(next(trainer.images.batches([torch.from_numpy(split.val)])))
        labels, model = torch.from_numpy(dataset.collection.labels[split.val]), trainer.model.eval()
        attacked = pgd(model, images, labels, 4 * 24 / 224)
        accuracy[epsilon] = (model(attacked).argmax(1) == labels).float().mean()
    print(accuracy)
    assert accuracy[4] > accuracy[0] + 0.2
    list(execute(job, dataset, Resources()))  # The job trains that very model.
    assert all(torch.equal(v, model.state_dict()[k]) for k, v in load_file(job.target).items())
