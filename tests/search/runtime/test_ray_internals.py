"""Each private name of Ray's that we use still exists. A failure here names what Ray has changed."""

import ast
import inspect
import pkgutil
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import pipelines
import search
from search.runtime import ray_internals

# By the module, class or function that defines them.
NAMES = {
    "ray._private.ray_constants": "ENABLE_RAY_CLUSTER RAY_ENABLE_UV_RUN_RUNTIME_ENV",
    "ray._private.worker": "_worker_logs_enabled global_worker",
    "ray._private.node:Node": "all_processes",
    "ray._private.utils:get_num_cpus": "override_docker_cpu_warning",
    "ray._private.state:actors": "actor_id job_id actor_state_name",
    "ray._private.state:GlobalState._gen_actor_info": "Pid Address OwnerAddress NodeID",
    "ray.actor:ActorHandle": "_actor_id",
    "ray.dashboard.modules.dashboard_sdk:SubmissionClient": "_server_ray_version",
    "ray.tune:Trainable": "_setup_logdir",
    "ray.tune.execution.tune_controller:TrialRunnerWrapper": "_tune_controller",
    "ray.tune.execution.tune_controller:TuneController": """
        _actor_cache _actor_manager _actor_to_trial _trial_to_actor _started_actors _remove_actor
        _trials _live_trials _stopped_trials _failed_trials _trials_to_cache _resetting_trials
        _trial_metadata _storage""",
    "ray.tune.utils.object_cache:_ObjectCache": """
        _may_keep_one _cached_objects _num_cached_objects increase_max decrease_max""",
    "ray.air.execution._internal:RayActorManager": """
        _actor_task_failed _live_actors_to_ray_actors_resources is_actor_started cleanup""",
    "ray.train._internal.storage:StorageContext": "_get_session_path",
}


@pytest.mark.parametrize("owner", NAMES)
def test_ray_still_has_the_names(owner):
    words = set(re.findall(r"\w+", inspect.getsource(pkgutil.resolve_name(owner))))
    gone = set(NAMES[owner].split()) - words
    assert not gone, f"{owner} no longer has {gone}. Update search/cluster/ray_internals.py."


def test_ray_still_has_the_constants():
    from ray._common.constants import HEAD_NODE_RESOURCE_NAME
    from ray._private.ray_constants import PROCESS_TYPE_GCS_SERVER, PROCESS_TYPE_RAYLET

    assert HEAD_NODE_RESOURCE_NAME == ray_internals.HEAD_RESOURCE
    assert (PROCESS_TYPE_RAYLET, PROCESS_TYPE_GCS_SERVER) == ("raylet", "gcs_server")
    assert all(map(find_spec, ray_internals.UPLOAD_LOGGERS))


def test_every_private_attribute_in_use_is_listed_here():
    nodes = ast.walk(ast.parse(inspect.getsource(ray_internals)))
    used = {n.attr for n in nodes if isinstance(n, ast.Attribute) and n.attr.startswith("_")}
    assert used <= set(" ".join(NAMES.values()).split())


def test_no_other_module_imports_a_private_part_of_ray():
    files = [f for top in (search, pipelines) for f in Path(top.__file__).parent.rglob("*.py")]
    private = re.compile(r"\bray(\.\w+)*\._[a-z]")
    assert [file.name for file in files if private.search(file.read_text())] == ["ray_internals.py"]


def test_importing_it_does_not_import_ray():
    code = "import sys, search.runtime.local.start; print('ray' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
