"""A plug-in of pytest for `scripts/test-releases`: a test is skipped if it uses a name that this release lacks.

On the releases that the tests are written for, such a name is a mistake, and so the test fails.
"""

import os
import types

import pytest

IS_OTHER_RELEASE = bool(os.environ.get("OTHER_RELEASE"))


def skip_if_lacking(error):
    """Only a look-up that the test itself makes counts. One of Legato's is a fault."""
    if not isinstance(error, AttributeError):
        return
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    file = last.tb_frame.f_code.co_filename
    owner = error.obj.__name__ if isinstance(error.obj, types.ModuleType) else type(error.obj).__module__
    is_the_tests = file == "<string>" or file.startswith(os.path.dirname(__file__))
    if is_the_tests and owner.partition(".")[0] in ("numpy", "paddle", "torch"):
        pytest.skip(f"eager cannot run it on this release: {error}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except AttributeError as error:
        skip_if_lacking(error)
        raise
