"""``python -m tests.benchmarks [NAME...] [--peer MODULE:FACTORY]``. They print, and never fail."""

import argparse
import importlib
import platform
import re
from pathlib import Path

import psutil
import torch

from pipelines.models.memory import keep_freed_memory

# A benchmark is a module here with a `main(options)`. Reading the text imports nothing unwanted.
BENCHMARKS = sorted(
    file.stem
    for file in Path(__file__).parent.glob("[!_]*.py")
    if re.search(r"^def main\(", file.read_text(), re.MULTILINE)
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}")
parser.add_argument(
    "--peer",
    action="append",
    default=[],
    metavar="MODULE:FACTORY",
    help="makes another PRIME, from a float batch (B, 3, H, W) to another",
)
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="for the kernels")
parser.add_argument(
    "--size", choices=["full", "tiny"], default="full", help="tiny only shows that it runs"
)
options = parser.parse_args()
if unknown := set(options.names) - set(BENCHMARKS):
    parser.error(f"there is no benchmark {min(unknown)}, only {', '.join(BENCHMARKS)}")
print(
    f"{platform.machine()}, {psutil.cpu_count()} cores, {options.device}, torch {torch.__version__}"
)
threads = torch.get_num_threads()
for name in options.names or BENCHMARKS:
    print(f"\n## {name}", flush=True)
    torch.set_num_threads(threads)
    keep_freed_memory(name)  # As in a worker, and for the peers in this process too.
    importlib.import_module(f"tests.benchmarks.{name}").main(options)
