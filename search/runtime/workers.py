"""Starts or joins Ray, and checks that its nodes can run the sweep."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from threading import current_thread, main_thread

from pipelines.datasets import Dataset
from pipelines.images.build import on_ray_data, prepare
from pipelines.images.store import ImageStore
from pipelines.storage import Location
from search.display import counted
from search.engine.progress import Progress
from search.inputs import Inputs
from search.runtime.bundle import Code
from search.runtime.cluster.access import AccessCheck, access_markers, check_nodes
from search.runtime.cluster.connect import cluster_connection, is_connected
from search.runtime.local.monitor import LocalMonitor
from search.runtime.local.start import local_ray
from search.runtime.local.supervisor import report_ray_lost
from search.runtime.nodes import place_on_ray
from search.runtime.placement import Placement
from search.runtime.ray_internals import own_services, worker_errors_hidden
from search.runtime.stalls import StallLimits

Workers = tuple[Placement, AccessCheck | None]


@contextmanager
def ready_workers(
    inputs: Inputs, out: Location, progress: Progress, address: str | None, code: Code, shared: bool
) -> Iterator[Workers]:
    """`shared` says that the workers may be on other machines than the driver."""
    settings, access = inputs.sweep.resources, None
    on_sigterm, limits = signal.getsignal(signal.SIGTERM), StallLimits.from_environment()
    with ExitStack() as stack:
        if not is_connected():
            stack.enter_context(worker_errors_hidden())  # The progress reports them instead.
        if address:
            stack.enter_context(cluster_connection(address, code))
        elif not is_connected():
            stack.enter_context(local_ray(code))
            monitor = LocalMonitor(own_services(), limits, progress.say, report_ray_lost)
            stack.enter_context(monitor.running())
            settings = settings.model_copy(update={"max_gpus": None, "max_cpus": None})
        if callable(on_sigterm) and current_thread() is main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray has set one that prints a stack.
        placement = place_on_ray(settings, progress.say)
        if shared:
            access = stack.enter_context(access_markers(out, inputs.cache))
            check_nodes(access, _images_to_read(inputs))
        if shared or inputs.cache.is_remote:
            room = round(settings.node_cache_gb * 10**9)
            resources = replace(placement.resources, node_cache_bytes=room)
            placement = replace(placement, resources=resources)
        yield placement, access


def build_store(progress: Progress, store: ImageStore, dataset: Dataset) -> None:
    """Needs a running Ray with free CPUs. Inside a trial it would deadlock."""
    manifest, size = dataset.collection.manifest, store.preprocessing.size
    name = "the source dataset" if dataset.name.startswith("source ") else dataset.name
    activity = f"Preparing {counted(len(manifest), 'image')} of {name} at {size} px"
    progress.begin_images(activity, len(manifest))
    prepare(store, manifest, progress.images_done, on_ray_data)


def _images_to_read(inputs: Inputs) -> list[Location]:
    """Images to test the nodes' access with: the first and last of each dataset that needs a store.

    Once a store is built, runs do not read the original files.
    """
    names = {name for (name, _), store in inputs.stores.items() if not store.exists()}
    columns = [inputs.data.all_datasets[name].collection.manifest["path"] for name in sorted(names)]
    return [Location(paths[at].as_py()) for paths in columns for at in (0, -1)]
