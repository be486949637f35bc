"""On the test cluster's nodes, `pipelines.worker` is `stand_in_worker.py`."""

import sys
from importlib.util import spec_from_file_location
from pathlib import Path


class StandInFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "pipelines.worker":
            return spec_from_file_location(name, Path(__file__).with_name("stand_in_worker.py"))
        return None


sys.meta_path.insert(0, StandInFinder)
