"""The command line's arguments, and its entry point."""

from __future__ import annotations

import argparse
import importlib
import math
import sys
from collections.abc import Sequence
from typing import NoReturn

from legato import __version__
from legato._cli.program import UsageError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number above zero, not {text!r}")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="legato", description="A graph-capture JIT for Paddle, PyTorch and NumPy.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"legato {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, about: str, usage: str) -> argparse.ArgumentParser:
        description = f"{about[0].upper()}{about[1:]}."
        return commands.add_parser(
            name, help=about, description=description, usage=usage, prog=f"legato {name}", allow_abbrev=False
        )

    running = command(
        "run",
        "run a program, and compile what it names or else what is worth it",
        "%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS...]",
    )
    running.set_defaults(command="run")
    running.add_argument(
        "--report",
        metavar="FILE",
        action="append",
        default=[],
        help="at the end, write a report: .html, .json, .txt, or - for the terminal; may be repeated",
    )
    running.add_argument("--export", metavar="FOLDER", help="at the end, write each graph as a Python file")
    running.add_argument("--allow-boundaries", action="store_true", help="ignore torch.compile's fullgraph=True")
    running.add_argument(
        "--no-find", dest="finds", action="store_false", help="compile only what the program itself asks for"
    )
    running.add_argument("--inductor", action="store_true", help="torch.compile's default back end is really Inductor")
    running.add_argument("-q", "--quiet", action="store_true", help="leave out the last line, on what was gained")

    timing = command(
        "bench",
        "time what a program compiles, or one function, eagerly and under Legato",
        "%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS...]\n       %(prog)s [OPTIONS] (FILE | MODULE):FUNCTION",
    )
    timing.set_defaults(command="bench", parse_more=timing.parse_args)
    timing.add_argument(
        "--inputs", metavar="CODE", help="the FUNCTION's arguments, as they would stand in a call in its file"
    )
    timing.add_argument("--no-grad", action="store_true", help="call the FUNCTION with gradients off")
    timing.add_argument("--seconds", type=_seconds, default=2.0, help="how long to time each function (default: 2)")
    timing.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, help="show a progress bar (default: on a terminal)"
    )

    for each in (running, timing):
        each.add_argument(
            "-m", dest="is_module", action="store_true", help="the program is a module, as for `python -m`"
        )
        each.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    command("info", "print versions, frameworks, the instruction set and threads", "%(prog)s").set_defaults(
        command="info"
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    try:
        importlib.import_module(f"legato._cli.{options.command}").main(options)
    except UsageError as error:
        print("legato:", *str(error).splitlines(), file=sys.stderr)
        sys.exit(2)
