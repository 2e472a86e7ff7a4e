import os

import pytest

# The core reads its switches on import.
os.environ.setdefault("LEGATO_VERIFY", "1")

pytest.register_assert_rewrite("compilers", "scenarios")

import legato  # noqa: E402


@pytest.fixture(autouse=True)
def fresh_start():
    legato.reset()
