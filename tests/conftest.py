import os

import pytest

# The core reads its switches on import.
os.environ.setdefault("LEGATO_VERIFY", "1")

import legato


@pytest.fixture(autouse=True)
def fresh_start():
    legato.reset()
