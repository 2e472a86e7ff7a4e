"""The environment variables, which are read once, on import."""

from __future__ import annotations

import logging
import os

from legato import _environment

# The core reads its own variables as it loads.
with _environment.reading():
    from legato import _core

from legato import _hooks, _tables, frameworks
from legato._errors import CaptureError
from legato.frameworks import python

TOPICS = ("boundaries", "misses", "graphs", "guards", "kernels")


with _environment.reading():
    DISABLED = _environment.switch("LEGATO_DISABLE")
    _SWITCHES = _environment.switch("LEGATO_RECORD_ALL"), _environment.switch("LEGATO_VERIFY")
    _LOGGED = _environment.topics("LEGATO_LOG", TOPICS)


def _log(topic: str, text: str) -> None:
    logger = logging.getLogger(f"legato.{topic}")
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(name)s: %(message)s"))
        logging.getLogger("legato").addHandler(handler)
    logger.info("%s", text)


def start() -> None:
    """Hands the core its tables and its settings."""
    _environment.warn_of_misspelt_names()
    if not _core.HAS_DECODER:
        return
    _tables.install()
    _hooks.install()
    _core.add_adapter(python.build())
    _core.add_library_folder("<frozen ")
    _core.add_library_folder(os.path.dirname(__file__) + os.sep)
    for topic in _LOGGED:
        logging.getLogger(f"legato.{topic}").setLevel(logging.INFO)
    _core.configure(*_SWITCHES, CaptureError, frameworks.load_adapters, _LOGGED, _log)
