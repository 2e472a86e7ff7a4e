"""`legato run`.

The process becomes a plain `python SCRIPT`, so nothing about it needs imitating. It finds Legato's `sitecustomize` on
its PYTHONPATH, and so does every Python that it starts.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import legato
from legato._cli.program import Program, UsageError
from legato._cli.session import Settings
from legato._cli.startup import sitecustomize
from legato._cli.startup._legato_after_import import AfterImport
from legato._files import check_writable, report_format


@contextlib.contextmanager
def _writing(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {what}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(error) from None


def _checked_report(path: str) -> str:
    if path == "-":
        return path
    with _writing(f"the report {path!r}"):
        check_writable(path)
        report_format(path)
    return os.path.abspath(path)


def _checked_folder(path: str) -> str:
    with _writing(f"to the folder {path!r}"):
        os.makedirs(path, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    return os.path.abspath(path)


def _needs_this_process() -> bool:
    """A new one would lose a debugger or a coverage tool, or would not look at PYTHONPATH."""
    monitoring = getattr(sys, "monitoring", None)
    is_watched = sys.gettrace() or sys.getprofile() or (monitoring and any(map(monitoring.get_tool, range(3))))
    return bool(is_watched or sys.flags.ignore_environment or sys.flags.no_site)


def main(options: argparse.Namespace) -> None:
    program = Program.named_by(options)
    program.check()
    settings = Settings(
        first_process=os.getpid(),
        reports=[_checked_report(path) for path in options.report],
        export=None if options.export is None else _checked_folder(options.export),
        allow_boundaries=options.allow_boundaries,
        finds=options.finds,
        uses_inductor=options.inductor,
        is_quiet=options.quiet,
        launch_seconds=time.process_time(),
    )
    home = os.path.dirname(os.path.dirname(legato.__file__))
    folders = [
        os.path.dirname(sitecustomize.__file__),
        os.environ.get("PYTHONPATH"),
        home if home == os.getcwd() else None,
    ]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    os.environ[sitecustomize.VARIABLE] = settings.encoded()
    if _needs_this_process():
        sitecustomize.watch(AfterImport)
        return program.run_here()
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    flags += ["-u"] if getattr(sys.stdout, "write_through", False) else []
    os.execv(sys.executable, [sys.executable, *flags, *program.python_arguments()])
