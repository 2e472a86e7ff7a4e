"""`legato bench`: which calls to measure, and the table."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import inspect
import os
import runpy
import sys
import traceback
from types import MethodType
from typing import Any

import legato
from legato import _core, _hooks, compat
from legato._cli import measure
from legato._cli.program import Program, UsageError
from legato._cli.progress import Progress
from legato._cli.startup._legato_after_import import AfterImport
from legato._jit import compiled_part
from legato._text import counted, duration, for_terminal, printable, table


def _print(name: str, result: measure.Comparison) -> None:
    eager, compiled, stats = result.eager, result.compiled, result.stats
    speed_up = f"{eager.steady / compiled.steady:.2f}×"
    difference = "not comparable" if result.difference is None else f"{result.difference:.1e}"
    rows = [
        [printable(name), "first call", "steady", "speed-up", "largest difference"],
        ["  eager", duration(eager.first), duration(eager.steady), "", ""],
        ["  Legato", duration(compiled.first), duration(compiled.steady), speed_up, difference],
    ]
    boundaries = counted(stats.boundaries, "boundary", "boundaries")
    lines = [*table(rows), f"  Legato replayed {stats.replays:,} of {counted(stats.calls, 'call')}, with {boundaries}."]
    if not result.is_repeatable:
        lines.append(
            "  Two eager calls differ too: it changes state outside its arguments, so the difference says little."
        )
    print(for_terminal("\n".join(["", *lines])), flush=True)


class _Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.done: set[object] = set()
        self.is_measuring = False

    def compare(self, compiled: _core.Compiled, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Once for each function, or class of module."""
        history = _core.reports.history_of(compiled)
        if self.is_measuring or (history.name, history.place) in self.done:
            return
        self.done.add((history.name, history.place))
        self.is_measuring = True
        try:
            with Progress(history.name, self.options.progress) as progress:
                result = measure.compare(compiled, args, keywords, self.options.seconds, progress.show)
        finally:
            self.is_measuring = False
        _print(history.name, result)

    def compare_in_program(self, compiled: _core.Compiled, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        try:
            self.compare(compiled, args, keywords)
        except Exception as error:  # The program goes on, and makes its own call.
            name = _core.reports.history_of(compiled).name
            print(f"legato: cannot time {name}, which raised {error!r} on a trial call", file=sys.stderr)


def _load(program: Program) -> dict[str, Any]:
    program.put_on_path()
    sys.argv = [program.name]
    if not program.is_module:
        if os.path.isdir(program.name):
            raise UsageError(f"{program.name!r} is a folder; name a file or a module before the colon")
        program.check()
        return runpy.run_path(program.name, run_name=os.path.splitext(os.path.basename(program.name))[0])
    if program.name.startswith("."):
        raise UsageError(f"there is no file or module {program.name!r}")
    try:
        return vars(importlib.import_module(program.name))
    except ModuleNotFoundError as error:
        if not f"{program.name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(f"there is no file or module {program.name!r}") from None


def _evaluate(what: str, code: str, names: dict[str, Any]) -> Any:
    try:
        return eval(code, names)
    except Exception as error:
        raise UsageError(f"cannot evaluate {what}: {type(error).__name__}: {error}") from None


def _bench_function(bench: _Bench, home: str, name: str) -> None:
    if not name:
        raise UsageError(f"name a function after the colon, as in {home}:FUNCTION")
    is_package = os.path.isdir(home) and home.isidentifier()
    names = _load(Program(home, [], is_module=is_package or not (os.path.exists(home) or home.endswith(".py"))))
    target = _evaluate(f"{name!r} in {home}", name, names)
    if not callable(target):
        raise UsageError(f"{name} is a {type(target).__name__}, which cannot be called")
    code = f"(lambda *args, **keywords: (args, keywords))({bench.options.inputs or ''})"
    args, keywords = _evaluate("--inputs", code, names)
    try:
        compiled = compiled_part(target)
    except TypeError:
        compiled = compiled_part(target := legato.jit(target))
    # A method that was compiled in its class gets its object as an argument.
    call = getattr(target, "forward", target)
    if type(call := getattr(call, "_legato_call", call)) is MethodType and call.__func__ is compiled:
        args = (call.__self__, *args)
    try:
        with contextlib.suppress(ValueError):  # a callable with no signature
            inspect.signature(compiled).bind(*args, **keywords)
    except TypeError as error:
        raise UsageError(f"{name}: {error}; give its arguments with --inputs") from None
    with contextlib.ExitStack() as contexts:
        for framework in filter(None, map(sys.modules.get, ("torch", "paddle") if bench.options.no_grad else ())):
            contexts.enter_context(framework.no_grad())
        try:
            bench.compare(compiled, args, keywords)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise UsageError(f"{name} raised {error!r} at {place.filename}:{place.lineno}") from None


def main(options: argparse.Namespace) -> None:
    try:
        _bench(options)
    except SyntaxError as error:
        raise UsageError(f"cannot read the program as Python: {error}") from None


def _bench(options: argparse.Namespace) -> None:
    program, bench = Program.named_by(options), _Bench(options)
    AfterImport(("paddle", "torch"), lambda name: compat.install())
    home, _, function = program.name.rpartition(":")
    if home and not os.path.exists(program.name):
        # A function takes no arguments of the command line, so what follows it are more options.
        if extra := options.parse_more(program.arguments, options).program:
            raise UsageError(f"give the arguments of {function} with --inputs, not as {extra[0]!r}")
        return _bench_function(bench, home, function)
    program.check()
    if options.inputs is not None or options.no_grad:
        raise UsageError(f"--inputs and --no-grad are for one function, as in {program.name}:FUNCTION")
    _hooks.before_first_calls(bench.compare_in_program)
    try:
        program.run_here()
    except SystemExit as ending:
        if ending.code or bench.done:
            raise
    if not bench.done:
        raise UsageError(
            f"{program.name} called nothing that is compiled; name a function, as in {program.name}:FUNCTION"
        )
