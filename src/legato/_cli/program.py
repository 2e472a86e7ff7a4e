"""The user's program, as the command line names it."""

from __future__ import annotations

import argparse
import os
import runpy
import stat
import sys
import zipfile
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec


class UsageError(Exception):
    """It is shown as one line."""


def _lies_on_path(module: str) -> bool:
    """Whether the module, or the package's `__main__`, is a file there. It imports nothing."""
    folders, parts = sys.path, module.split(".")
    for index, part in enumerate([*parts, "__main__"]):
        spec = PathFinder.find_spec(part, folders) if part else None
        if spec is None or spec.submodule_search_locations is None:
            return spec is not None and index >= len(parts) - 1
        folders = [os.path.join(folder, part) for folder in folders]
    return False


@dataclass(frozen=True)
class Program:
    name: str
    arguments: list[str]
    is_module: bool

    @staticmethod
    def named_by(options: argparse.Namespace) -> Program:
        words = options.program[1:] if options.program[:1] == ["--"] else options.program
        if not words:
            raise UsageError("name a script, or a module after -m")
        return Program(words[0], words[1:], options.is_module)

    def check(self) -> None:
        """That Python will find something to run. Nothing of it runs, unless a package is needed to tell."""
        if self.is_module:
            self.put_on_path()
            return self._check_module()
        try:
            # Opening a pipe could take its data.
            if stat.S_ISREG(os.stat(self.name).st_mode):
                open(self.name, "rb").close()
        except OSError as error:
            raise UsageError(f"cannot open the script {self.name!r}: {error.strerror}") from None
        is_archive = os.path.isfile(self.name) and zipfile.is_zipfile(self.name)
        if (is_archive or os.path.isdir(self.name)) and PathFinder.find_spec("__main__", [self.name]) is None:
            raise UsageError(f"{self.name!r} is no script, and has no __main__.py in it")

    def python_arguments(self) -> list[str]:
        return ["-m" if self.is_module else "--", self.name, *self.arguments]

    def put_on_path(self) -> None:
        """As `python` would have, in place of what it put there for Legato's command."""
        if not sys.flags.safe_path:
            sys.path[0] = os.getcwd() if self.is_module else os.path.dirname(os.path.realpath(self.name))

    def _check_module(self) -> None:
        if _lies_on_path(self.name):
            return
        # A package may add to its own path as it is imported.
        try:
            spec = find_spec(self.name)
            if spec is not None and spec.submodule_search_locations is not None:
                spec = find_spec(f"{self.name}.__main__")
        except (ImportError, ValueError) as error:
            raise UsageError(f"cannot find the module {self.name!r}: {error}") from None
        if spec is None:
            raise UsageError(f"there is no module {self.name!r} that can be run")

    def run_here(self) -> None:
        """In this process, as `__main__`."""
        sys.argv = [self.name, *self.arguments]
        self.put_on_path()
        if self.is_module:
            runpy.run_module(self.name, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(self.name, run_name="__main__")
