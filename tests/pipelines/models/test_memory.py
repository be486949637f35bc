import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource, psutil
from pipelines.models.memory import keep_freed_memory

def faults_of_a_block():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    block = b"x" * size
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

size = 2**26
keep_freed_memory("large")
first = faults_of_a_block()
keep_freed_memory("large")
second = faults_of_a_block()
assert second < first / 4, (first, second)
held = psutil.Process().memory_info().rss
keep_freed_memory("small")
assert psutil.Process().memory_info().rss < held - size / 2
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_reused_for_the_same_work_and_given_back_for_other_work():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
