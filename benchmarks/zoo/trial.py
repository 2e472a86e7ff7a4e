"""Puts one model through four input sizes under one contender, and checks every result against eager's.

Times are CPU time at one thread, so that they say something on a machine that is doing other work.
"""

from __future__ import annotations

import dataclasses
import importlib
import statistics
import time
from collections.abc import Callable
from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.measure import check
from benchmarks.zoo import training
from benchmarks.zoo.specimen import LENGTHS, Family

SIZES = range(len(LENGTHS))
STEADY_CALLS = 3


@dataclasses.dataclass
class Trial:
    """Times are in seconds. Nothing else means anything if there is an error."""

    error: str = ""
    eager: float = 0.0
    """A call at the first size."""
    first_call: float = 0.0
    new_size: float = 0.0
    """The slowest first call at another size."""
    excess: float = 0.0
    """The most that any call took over twice eager's time at its size."""
    speed_up: float = 0.0
    """At the last size, once it has been seen."""
    graphs: int = 0
    """Recordings, or a peer's compiled graphs."""
    boundaries: list[str] = dataclasses.field(default_factory=list)
    """Their reasons, or those of a peer's graph breaks."""
    replays: int = 0


def _capture_by_legato(model: Any, trial: Trial) -> None:
    import legato

    counts = legato.stats(model)
    trial.graphs, trial.replays = counts.recordings, counts.replays
    trial.boundaries = [f"{one.reason} ({one.file}:{one.line})" for one in legato.explain(model).boundaries]


def _capture_by_dynamo(model: Any, trial: Trial) -> None:
    from torch._dynamo.utils import counters

    trial.graphs = counters["stats"]["unique_graphs"]
    trial.boundaries = [reason.splitlines()[0] for reason in counters["graph_break"]]


def _capture_by_sot(model: Any, trial: Trial) -> None:
    from paddle.jit.sot.symbolic.compile_cache import CompileSIRCache
    from paddle.jit.sot.utils.info_collector import InfoCollector, InfoType

    trial.graphs = len(CompileSIRCache().cache)
    breaks = InfoCollector().get_info_dict(InfoType.E2E_INFO).get("BreakGraphReasonInfo", ())
    trial.boundaries = list(dict.fromkeys(str(one.reason).strip().partition("\n")[0] for one in breaks))


CAPTURES: dict[str, Callable[[Any, Trial], None]] = {
    "legato": _capture_by_legato,
    "legato-replay": _capture_by_legato,
    "sot": _capture_by_sot,
    "dynamo": _capture_by_dynamo,
}


def _timed(function: Any, arguments: tuple[tuple[Any, ...], dict[str, Any]]) -> tuple[Any, float]:
    start = time.process_time()
    result = function(*arguments[0], **arguments[1])
    return result, time.process_time() - start


def run(family: Family, name: str, label: str, trains: bool) -> Trial:
    """Each size is called twice, and the last some more, with fresh inputs each time."""
    contender, lib = CONTENDERS[label], importlib.import_module(family.framework)
    (lib.seed if family.framework == "paddle" else lib.manual_seed)(0)
    model = family.specimens[name].build()
    model.train() if trains else model.eval()
    eager = training.Step(lib, model, model) if trains else model
    sizes = [size for size in SIZES for _ in range(2)] + [SIZES[-1]] * STEADY_CALLS
    calls = [family.arguments(name, size) for size in sizes]
    with lib.set_grad_enabled(trains):
        _timed(eager, calls[0])  # The framework's own lazy set-up belongs to no contender.
        expected, eager_times = zip(*(_timed(eager, call) for call in calls), strict=True)
        shaken = [eager.shaken(*call[0], **call[1]) for call in calls if trains]
        start = time.process_time()
        compiled = contender.prepare(model, (), 1)
        wrapping = time.process_time() - start
        own = training.Step(lib, model, compiled) if trains else compiled
        results, times = zip(*(_timed(own, call) for call in calls), strict=True)
    for wanted, got in zip(expected, results, strict=True):
        if trains:
            training.check(wanted, got, shaken.pop(0))
        else:
            check(contender, wanted, got)
    times = (times[0] + wrapping, *times[1:])
    trial = Trial(
        eager=eager_times[0],
        first_call=times[0],
        new_size=max(times[sizes.index(size)] for size in SIZES[1:]),
        excess=max(own - 2 * eager for own, eager in zip(times, eager_times, strict=True)),
        speed_up=statistics.median(eager_times[-STEADY_CALLS:]) / statistics.median(times[-STEADY_CALLS:]),
    )
    CAPTURES[label](compiled, trial)
    return trial
