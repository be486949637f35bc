"""``make gpu-check``: the GPU tests, then the GPU benchmarks. It needs no Ray and no network.

It exits with 1 if a test or a benchmark fails. A missed speed target is printed, and is no failure.
"""

import argparse
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Files with tests marked `gpu`. They must load on Python 3.12, so none imports `search` at the top.
TESTS = [
    "tests/gpu",
    "tests/pipelines/augment/test_behaviour.py",
    "tests/pipelines/augment/test_formulas.py",
    "tests/pipelines/frozen/test_embedding.py",
    "tests/pipelines/probe/test_svm_path.py",
    "tests/pipelines/training/test_attack.py",
]
BENCHMARKS = ["prime", "zoom", "epoch", "trial", "sharing", "embedding"]
# Each runs in its own process, so that one failure does not hide the other results.
STAGES = {"tests": ["pytest", "-q", "--tb=short", "-m", "gpu", *TESTS]} | {
    name: ["tests.benchmarks", name] for name in BENCHMARKS
}
# By import name: what a GPU image with torch may lack.
PACKAGES = {"PIL": "pillow", "sklearn": "scikit-learn", "yaml": "pyyaml"} | {
    name: name
    for name in (
        *("cloudpickle", "filelock", "kornia", "psutil", "pyarrow", "pydantic", "pytest"),
        *("safetensors", "tenacity", "timm", "torch", "torchvision", "werkzeug"),
    )
}


def main():
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STAGES, default=list(STAGES))
    stages = parser.parse_args().only
    if missing := sorted(package for name, package in PACKAGES.items() if not find_spec(name)):
        sys.exit(f"Packages are missing. Run: {sys.executable} -m pip install {' '.join(missing)}")
    import torch

    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} in {sys.executable} finds no CUDA GPU.")
    print(f"{torch.cuda.get_device_name()}, Python {sys.version.split()[0]}", flush=True)
    environment, failed = os.environ | {"PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}, []
    started = time.monotonic()
    for stage in stages:
        if subprocess.call([sys.executable, "-m", *STAGES[stage]], cwd=ROOT, env=environment):
            failed.append(stage)
        print(f"[{stage} ended at {time.monotonic() - started:.0f} s]\n", flush=True)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")
    print("Nothing failed.")


if __name__ == "__main__":
    main()
