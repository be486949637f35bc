"""The recipes, against the schemas of the tools that read them."""

import json
import os
import re
import shlex
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import yaml

from search.runtime.placement import MAX_GPUS_LABEL

ROOT = Path(__file__).parents[2]
CLUSTERS = ROOT / "clusters"
LAUNCHERS = ["aws", "gcp", "on-premises"]


def recipe(name):
    return yaml.safe_load((CLUSTERS / f"{name}.yaml").read_text())


def strict(schema):
    """Kubernetes drops a field that it does not know, where JSON Schema lets it pass."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: strict(value) for key, value in schema.items()}
    closed = schema.get("type") == "object" and "properties" in schema
    return {"additionalProperties": False} | schema if closed else schema


@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_launcher_recipe_fits_rays_schema_and_is_closed(name):
    config = recipe(name)
    jsonschema.validate(
        config, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text())
    )
    assert config["auth_mode"] == "token"
    assert config["docker"]["image"].endswith(f"augtune:{version('augtune')}")
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert name == "on-premises" or config["provider"]["use_internal_ips"]


@pytest.mark.parametrize("name", LAUNCHERS)
@pytest.mark.parametrize("role", ["head", "worker"])
def test_ray_start_knows_a_launcher_recipes_options(name, role):
    from ray.scripts.scripts import start

    _, _, *arguments = shlex.split(recipe(name)[f"{role}_start_ray_commands"][-1])
    assert start.make_context("start", arguments).params["head"] == (role == "head")


@pytest.mark.parametrize("name", ["aws", "gcp"])
def test_cloud_workers_are_spot_and_the_head_says_how_many_may_come(name):
    config = recipe(name)
    head, worker = (config["available_node_types"][kind] for kind in ("head", "gpu"))
    assert "spot" in str(worker["node_config"]).lower()
    assert "spot" not in str(head["node_config"]).lower()
    gpus = min(config["max_workers"], worker["max_workers"]) * worker["resources"]["GPU"]
    assert f"--labels={MAX_GPUS_LABEL}={gpus}" in config["head_start_ray_commands"][-1].split()


@pytest.mark.parametrize("name", ["raycluster", "rayjob"])
def test_a_kuberay_recipe_scales_gpus_from_zero_and_is_closed(name):
    spec = recipe(f"kuberay/{name}")["spec"]
    spec = spec.get("rayClusterSpec", spec)
    head, (workers,) = spec["headGroupSpec"], spec["workerGroupSpecs"]
    assert spec["rayVersion"] == version("ray")
    assert (spec["authOptions"]["mode"], head["serviceType"]) == ("token", "ClusterIP")
    assert spec["enableInTreeAutoscaling"]
    assert workers["minReplicas"] == 0
    each = int(
        workers["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
    )
    assert int(head["labels"][MAX_GPUS_LABEL]) == each * workers["maxReplicas"]
    guarded = recipe("kuberay/network-policy")["spec"]["podSelector"]["matchLabels"]
    assert all(group["template"]["metadata"]["labels"] == guarded for group in (head, workers))


@pytest.mark.parametrize("name", ["raycluster", "rayjob"])
def test_a_kuberay_recipe_fits_its_definition(name):
    if not (folder := os.environ.get("AUGTUNE_TEST_KUBERAY_CRDS")):
        pytest.skip("AUGTUNE_TEST_KUBERAY_CRDS does not name KubeRay's config/crd/bases folder")
    text = Path(folder, f"ray.io_{name}s.yaml").read_text()
    versions = yaml.load(text, yaml.CSafeLoader)["spec"]["versions"]
    schema = strict(next(v for v in versions if v["name"] == "v1")["schema"]["openAPIV3Schema"])
    content = recipe(f"kuberay/{name}")
    validator = jsonschema.Draft4Validator(schema)
    validator.validate(content)
    assert not validator.is_valid(content | {"spec": content["spec"] | {"mistyped": 1}})


def test_the_image_copies_what_the_wheel_needs_and_holds_no_token():
    text = (CLUSTERS / "Dockerfile").read_text()
    copied = {name for line in re.findall(r"^COPY (.+) \S+$", text, re.M) for name in line.split()}
    assert copied >= {"pyproject.toml", "README.md", "search", "pipelines"}
    assert all((ROOT / name).exists() for name in copied)
    assert "RAY_AUTH_MODE=token" in text
    assert "RAY_AUTH_TOKEN" not in text
    assert re.search(r"^USER [1-9]", text, re.M)
