"""The signatures of Paddle's ops. Its C functions show none, but it ships the header that declares what they call."""

from __future__ import annotations

import re
from pathlib import Path

import paddle

from legato.backends.native.signatures import Signatures

_HEADER = Path(paddle.sysconfig.get_include(), "paddle/phi/api/include/api.h").read_text()
_OUT = re.compile(r", paddle::optional<[^=]*> (input|predefined)_out = .*")
_DECORATION = re.compile(r"const |&|paddle::|std::")


def declarations_of(name: str) -> list[str]:
    """No rule takes `out=`."""
    found = re.findall(rf" {name}\((.*)\);", _HEADER)
    return [f"{name}({_DECORATION.sub('', _OUT.sub('', parameters))})" for parameters in found]


SIGNATURES = Signatures(__file__, declarations_of)
