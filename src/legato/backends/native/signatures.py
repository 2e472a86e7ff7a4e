"""Keeps a rule from an op whose parameters, types or defaults are not those of a release that it was tested on.

`signatures.txt`, beside a framework's rules, has a line for each op: its name, and a checksum of each signature that
its rule knows. `python -m signatures.accept` adds those of the installed release.
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from legato.backends.native._primitives import Declined
from legato.backends.native.table import Rule


def checksum(signature: str) -> str:
    return f"{zlib.crc32(signature.encode()):08x}"


class Signatures:
    """`read` gives the signatures that the installed release has for an op's name, one for each overload."""

    def __init__(self, module_file: str, read: Callable[[str], Sequence[str]]) -> None:
        self.path = Path(module_file).with_name("signatures.txt")
        self.read = read
        self.known = {name: sums for name, *sums in map(str.split, self.path.read_text().splitlines())}

    def difference(self, name: str) -> str | None:
        """The reason to leave the op to the framework, if there is one."""
        found = self.read(name)
        if not found:
            return f"this release does not declare `{name}`, so its rule cannot be sure of its parameters"
        new = next((one for one in found if checksum(one) not in self.known[name]), None)
        return new and f"this release gives the op a signature that its rule does not know: {new}"

    def guard(self, rules: dict[Any, Rule]) -> dict[Any, Rule]:
        """An op's signatures are read when its rule is first used."""
        difference = functools.cache(self.difference)

        def guarded(name: str, rule: Rule) -> Rule:
            def check(*arguments: Any, **options: Any) -> Any:
                if reason := difference(name):
                    raise Declined(reason)
                return rule(*arguments, **options)

            return check

        return rules | {op: guarded(op.__name__, rule) for op, rule in rules.items() if op.__name__ in self.known}
