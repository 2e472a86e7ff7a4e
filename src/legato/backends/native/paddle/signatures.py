"""The signatures of Paddle's ops. Its C functions show none, but it ships the header that declares what they call."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

import paddle

from legato.backends.native._primitives import Builder
from legato.backends.native.arithmetic import single
from legato.backends.native.signatures import Signatures
from legato.backends.native.table import Rule

_HEADER = Path(paddle.sysconfig.get_include(), "paddle/phi/api/include/api.h").read_text()
_OUT = re.compile(r", paddle::optional<[^=]*> (input|predefined)_out = .*")
_DECORATION = re.compile(r"const |&|paddle::|std::")


@functools.cache
def declarations_of(name: str) -> list[str]:
    """No rule takes `out=`."""
    found = re.findall(rf" {name}\((.*)\);", _HEADER)
    return [f"{name}({_DECORATION.sub('', _OUT.sub('', parameters))})" for parameters in found]


def with_narrow_floats(rules: dict[Any, Rule]) -> dict[Any, Rule]:
    """Older releases declare these ops' settings as `float`, which rounds them whatever the tensor's type."""

    def narrowing(name: str, rule: Rule) -> Rule:
        def narrow(b: Builder, *arguments: Any, **options: Any) -> Any:
            if any(", float " in declaration for declaration in declarations_of(name)):
                arguments = tuple(single(one) if type(one) is float else one for one in arguments)
            return rule(b, *arguments, **options)

        return narrow

    names = ("group_norm", "leaky_relu", "pad3d", "softplus")
    return rules | {op: narrowing(op.__name__, rule) for op, rule in rules.items() if op.__name__ in names}


SIGNATURES = Signatures(__file__, declarations_of)
