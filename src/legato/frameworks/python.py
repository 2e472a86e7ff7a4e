"""The standard library, as an adapter with no tensors."""

from __future__ import annotations

import abc
import contextvars
import copy
import enum
import functools
import inspect
import logging
import os
import random
import re
import sys
import threading
import traceback
import warnings
from collections import namedtuple

from legato._prelude.library import INSPECT_SUBSTITUTES
from legato.frameworks.adapter import Adapter, Role, functions_of, home_of, roles

_NAMING = roles(IDENTITY="__hash__ __repr__ __str__ __format__")
_READS = (sys.getrecursionlimit, sys.gettrace, sys.getprofile, os.getpid, threading.get_ident, abc.get_cache_token)


def _classify(callee: object) -> Role:
    if callee is warnings.catch_warnings:
        return Role.STATE_WRITE
    return Role.STATE_READ if any(callee is read for read in _READS) else Role.UNKNOWN


def build() -> Adapter:
    field = type(namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
    return Adapter(
        name="python",
        home=home_of(functools),
        tensor_types=(),
        classify=_classify,
        placeholder=lambda kind: kind(),
        functions=functions_of(enum.Enum, _NAMING)
        | functions_of(enum.Flag, _NAMING)
        | functions_of(random.Random, dict.fromkeys(random.__all__, Role.OPAQUE))
        | functions_of(sys.modules.get("re._compiler"), roles(SET_UP="compile"))
        | functions_of(logging.Logger, roles(OPAQUE="_log"))
        | functions_of(inspect, roles(OPAQUE="stack trace getframeinfo getouterframes"))
        | functions_of(traceback, roles(OPAQUE="extract_stack format_stack print_stack"))
        # Its table goes by addresses, which are new on each call, so what follows a boundary in it is never replayed.
        | functions_of(copy, roles(WHOLE="deepcopy"))
        # Ops consult the filters, so a change to them cannot be held back as an effect is.
        | functions_of(warnings, roles(STATE_WRITE="filterwarnings simplefilter resetwarnings"))
        | functions_of(warnings.catch_warnings, roles(STATE_WRITE="__enter__ __exit__")),
        substitutes=INSPECT_SUBSTITUTES,
        value_types={re.Pattern: None},
        handle_types=[warnings.catch_warnings],
        fixed_types=(field, contextvars.ContextVar),
    )
