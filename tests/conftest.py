import os

import pytest

# The core reads its switches on import.
os.environ.setdefault("LEGATO_VERIFY", "1")
# On a busy machine, a framework's spinning threads would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

pytest.register_assert_rewrite("compilers", "scenarios")

import legato  # noqa: E402
from legato._core import testing  # noqa: E402
from legato.backends.native import errors  # noqa: E402


@pytest.fixture(autouse=True)
def fresh_start():
    # The runner's own threads, and those that earlier tests have left, must not decide where segments end.
    testing.ignore_threads(-1 if os.environ.get("AS_IF_THREADED") else testing.other_threads())
    testing.weigh_by_clock(False)
    testing.compile_loops(True, True)
    legato.reset()
    errors.BUGS.clear()
    yield
    assert not errors.BUGS


@pytest.fixture
def lower():
    """Sets some of the limits, for one test."""
    stated = testing.limits()
    yield lambda **values: testing.set_limits(stated | values)
    testing.set_limits(stated)


@pytest.fixture
def unrolled(fresh_start, lower):
    """Long loops are neither compiled nor rolled, until they outgrow a segment."""
    lower(unrolled_turns=10**9)
    testing.compile_loops(False, True)


@pytest.fixture
def unchecked():
    """Without the self-checks, which take time and memory and write a second time."""
    checked = testing.set_self_checks(False)
    yield
    testing.set_self_checks(checked)
