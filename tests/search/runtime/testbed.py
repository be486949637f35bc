"""A real Ray cluster on loopback, whose nodes reach an S3 server through a link that can be cut."""

import json
import os
import socket
import socketserver
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from select import select
from threading import Event, Thread
from urllib.parse import urlsplit

import psutil

from search.runtime.local.start import environment, loopback_only, temporary_home

KEYS = {"AWS_ACCESS_KEY_ID": "test-key", "AWS_SECRET_ACCESS_KEY": "test-secret"}
# A node whose port is closed is known dead in 3 s. One that is only slow has a minute to answer.
HEALTH = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 20_000,
    "health_check_failure_threshold": 3,
}


def wait_until(condition, seconds=600, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(pause)
    return value


class Link(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.cut = urlsplit(endpoint), Event()
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, near, _):
        address = self.target.hostname, self.target.port
        with suppress(OSError), socket.create_connection(address) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self.cut.is_set():
                for end in select([near, far], [], [], 0.1)[0]:
                    if not (data := end.recv(2**16)):
                        return
                    (far if end is near else near).sendall(data)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Testbed:
    """The head has no CPU. A worker has two, a logical GPU and a cache of its own."""

    __test__ = False

    def __init__(self, scratch, link):
        from ray.cluster_utils import Cluster

        self.scratch, self.link, self.controls = scratch, link, scratch / "controls"
        self.controls.mkdir()
        (scratch / "ray").mkdir()  # where Cluster notes its address
        self.cluster, self.workers, self.caches = Cluster(shutdown_at_exit=False), [], []

    def start(self):
        head = self._add(num_cpus=0, dashboard_port=0, _system_config=HEALTH)
        self.address, self.url = self.cluster.address, f"http://{head.webui_url}"
        # As `ray start` does. A job would otherwise be sent to any Ray on this machine.
        (self.scratch / "ray_current_cluster").write_text(self.address)
        self.reset()

    def reset(self):
        for file in self.controls.iterdir():
            file.unlink(missing_ok=True)
        self.link.cut.clear()
        while len(self.workers) > 2:
            self.kill_worker(self.workers[-1])
        while len(self.workers) < 2:
            self.add_worker()

    def add_worker(self, **env):
        self.workers.append(self._add(env, num_cpus=2, num_gpus=1))
        return self.workers[-1]

    def kill_worker(self, node):
        """Kills all of a node's processes at once, as when a spot instance is reclaimed."""
        raylet = self.raylet(node)
        for process in [raylet, *raylet.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.cluster.remove_node(node, allow_graceful=False)
        self.workers.remove(node)

    def raylet(self, node):
        return psutil.Process(node.all_processes["raylet"][0].process.pid)

    def processes(self, node, sign):
        """Those of a node's processes that have `sign` in their command line."""
        found = []
        for process in self.raylet(node).children(recursive=True):
            with suppress(psutil.Error):
                found += [process] if sign in " ".join(process.cmdline()) else []
        return found

    def notes(self, kind):
        return [json.loads(file.read_text()) for file in sorted(self.controls.glob(f"{kind}-*"))]

    def _add(self, env=(), **options):
        self.caches.append(self.scratch / f"cache-{len(self.caches)}")
        own = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(Path(__file__).with_name("nodes")),
            "STAND_IN": str(self.controls),
            "AUGTUNE_CACHE": str(self.caches[-1]),
            "RAY_worker_niceness": "0",  # A busy machine would starve the workers.
            "TMPDIR": str(self.scratch),
            "AWS_ENDPOINT_URL": self.link.url,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        # Nodes that shared a folder would each unpack a job's code over the others' copy.
        temp = self.scratch / str(len(self.caches)) if self.cluster.head_node else self.scratch
        with temporary_home(self.scratch), environment(own | KEYS | dict(env)):
            # An agent whose port another Ray on this machine has taken accepts no job.
            return self.cluster.add_node(
                temp_dir=str(temp), dashboard_agent_listen_port=0, **options
            )


@contextmanager
def running_testbed(s3_endpoint):
    with ExitStack() as stack:
        testbed = Testbed(
            stack.enter_context(loopback_only()), stack.enter_context(Link(s3_endpoint))
        )
        stack.callback(testbed.cluster.shutdown)
        testbed.start()
        yield testbed
