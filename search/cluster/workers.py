"""Gets a Ray whose nodes are known to be able to run the sweep."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from threading import current_thread, main_thread

from pipelines.storage import Place
from search.cluster.access import AccessCheck, check_nodes, marked
from search.cluster.bundle import Code
from search.cluster.connect import is_connected, joined
from search.cluster.local_monitor import LocalMonitor
from search.cluster.nodes import place_on_ray
from search.cluster.ray_internals import own_services, worker_errors_hidden
from search.cluster.stalls import StallLimits
from search.inputs import Inputs
from search.local_ray import local_ray
from search.placement import Placement
from search.progress import Progress
from search.supervisor import report_ray_lost

Workers = tuple[Placement, AccessCheck | None]


@contextmanager
def ready_workers(
    inputs: Inputs, out: Place, progress: Progress, address: str | None, code: Code, shared: bool
) -> Iterator[Workers]:
    """`shared` says that the workers may be on other machines than the driver."""
    settings, access = inputs.sweep.resources, None
    on_sigterm, limits = signal.getsignal(signal.SIGTERM), StallLimits.from_environment()
    with ExitStack() as stack:
        if not is_connected():
            stack.enter_context(worker_errors_hidden())  # The progress reports them instead.
        if address:
            stack.enter_context(joined(address, code))
        elif not is_connected():
            stack.enter_context(local_ray(code))
            monitor = LocalMonitor(own_services(), limits, progress.say, report_ray_lost)
            stack.enter_context(monitor.running())
            settings = settings.model_copy(update={"max_gpus": None, "max_cpus": None})
        if callable(on_sigterm) and current_thread() is main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray has set one that prints a stack.
        placement = place_on_ray(settings, progress.say)
        if shared:
            access = stack.enter_context(marked(out, inputs.cache))
            check_nodes(access, _images_to_read(inputs))
        if shared or inputs.cache.is_remote:
            room = round(settings.node_cache_gb * 10**9)
            resources = replace(placement.resources, node_cache_bytes=room)
            placement = replace(placement, resources=resources)
        yield placement, access


def _images_to_read(inputs: Inputs) -> list[Place]:
    """The first and last of each dataset that still needs a store. No run reads the files."""
    names = {name for (name, _), store in inputs.stores.items() if not store.exists()}
    columns = [inputs.everything[name].collection.manifest["path"] for name in sorted(names)]
    return [Place(paths[at].as_py()) for paths in columns for at in (0, -1)]
