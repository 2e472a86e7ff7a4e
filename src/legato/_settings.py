"""The environment variables, which are read once, on import."""

from __future__ import annotations

import logging
import os

from legato import _core, _tables, frameworks
from legato._errors import CaptureError
from legato.frameworks import python

TOPICS = ("boundaries", "misses", "graphs", "guards", "kernels")


def _switch(name: str) -> bool:
    value = os.environ.get(name, "").strip().lower()
    if value not in ("", "0", "1", "false", "true"):
        raise ValueError(f"{name} must be 0 or 1, not {os.environ[name]!r}")
    return value in ("1", "true")


def _topics() -> set[str]:
    topics = {word.strip() for word in os.environ.get("LEGATO_LOG", "").split(",")} - {""}
    for unknown in sorted(topics.difference(TOPICS)):
        raise ValueError(f"LEGATO_LOG has no topic {unknown!r}; the topics are {', '.join(TOPICS)}")
    return topics


def _log(topic: str, text: str) -> None:
    logger = logging.getLogger(f"legato.{topic}")
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(name)s: %(message)s"))
        logging.getLogger("legato").addHandler(handler)
    logger.info("%s", text)


DISABLED = _switch("LEGATO_DISABLE")


def start() -> None:
    """Hands the core its tables and its settings."""
    if not _core.HAS_DECODER:
        return
    _tables.install()
    _core.add_adapter(python.build())
    _core.add_library_folder("<frozen ")
    _core.add_library_folder(os.path.dirname(__file__) + os.sep)
    topics = _topics()
    for topic in topics:
        logging.getLogger(f"legato.{topic}").setLevel(logging.INFO)
    switches = _switch("LEGATO_RECORD_ALL"), _switch("LEGATO_VERIFY")
    _core.configure(*switches, CaptureError, frameworks.load_adapters, topics, _log)
