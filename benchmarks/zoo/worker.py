"""One family's process. It imports the library once and forks for each trial, so each starts cold and may crash."""

from __future__ import annotations

import dataclasses
import gc
import importlib
import json
import multiprocessing
import os
import resource
import sys
import traceback
from multiprocessing.connection import Connection

from benchmarks.contenders import CONTENDERS
from benchmarks.zoo import trial
from benchmarks.zoo.families import FAMILIES
from benchmarks.zoo.specimen import Family

MOST_SECONDS = 900


def _try(family: Family, name: str, label: str, trains: bool, answer: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        answer.send(trial.run(family, name, label, trains))
    except Exception as error:
        traceback.print_exc()
        answer.send(trial.Trial(error=f"{type(error).__name__}: {str(error).strip()}".splitlines()[0][:160]))


def try_in_child(family: Family, name: str, label: str, trains: bool) -> trial.Trial:
    context = multiprocessing.get_context("fork")
    question, answer = context.Pipe(duplex=False)
    child = context.Process(target=_try, args=(family, name, label, trains, answer))
    child.start()
    answer.close()
    try:
        return question.recv() if question.poll(MOST_SECONDS) else trial.Trial(error=f"it took over {MOST_SECONDS} s")
    except EOFError:
        child.join()
        return trial.Trial(error=f"the process ended with {child.exitcode}")
    finally:
        child.kill()
        child.join()


def main(family_name: str, label: str, mode: str, *names: str) -> None:
    """Writes a line of JSON for each model. Whatever the libraries print goes to standard error."""
    output = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    family = FAMILIES[family_name]
    if family.prepare is not None:
        family.prepare()
    importlib.import_module(family.library)
    importlib.import_module(CONTENDERS[label].module)
    gc.freeze()  # A child's collector would otherwise copy every page of this process.
    for name in names:
        result = try_in_child(family, name, label, mode == "train")
        print(json.dumps(dataclasses.asdict(result)), file=output, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
