"""How a child's ending reaches the caller. The children here end as Ray would end them."""

import os
import signal
from functools import partial
from pathlib import Path

import pytest

from search.runtime.local.supervisor import Supervisor, SweepProcessError, report_ray_lost

SAFE = r"\. The finished runs are safe: run it again\.$"


def supervised(function, restarts=2):
    said = []
    Supervisor(said.append, restarts, "run it again", detached=False).run(function)
    return said


def test_a_child_that_ray_ends_once_is_started_again(tmp_path):
    code = f"import os\nif not os.path.isdir({(mark := str(tmp_path / 'mark'))!r}):"
    said = supervised(partial(exec, f"{code} os.mkdir({mark!r}); os._exit(1)"))
    assert said == [
        "The sweep lost its connection to Ray. Starting Ray again. The finished runs are kept."
    ]


@pytest.mark.parametrize(
    ("function", "restarts", "message"),
    [
        (partial(report_ray_lost, "Ray died"), 2, "Ray died, and Ray .* started again 2 times"),
        (partial(os._exit, 1), 0, "The sweep lost its connection to Ray"),
        (partial(signal.raise_signal, signal.SIGKILL), 2, "killed by signal 9, .* out of memory"),
        (partial(divmod, 1, 0), 2, "failed with ZeroDivisionError"),
    ],
)
def test_a_child_that_cannot_go_on_is_explained(function, restarts, message):
    with pytest.raises(SweepProcessError, match=message + SAFE):
        supervised(function, restarts)


def test_an_error_that_the_user_can_mend_is_raised_as_it_was(tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        supervised(partial(Path.read_text, tmp_path / "missing"))
    assert raised.value.filename == str(tmp_path / "missing")
