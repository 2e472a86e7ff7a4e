"""For programs that tests run under `legato run`."""

import json

import legato
from legato import _finder


def tell(*scenarios):
    """Prints what each returns while work is being found, and again eagerly; and the replays of each function."""
    found = {scenario.__name__: scenario() for scenario in scenarios}
    _finder.stop()
    replays = {}
    for function in json.loads(legato.explain().json())["functions"]:
        replays[function["name"]] = replays.get(function["name"], 0) + function["stats"]["replays"]
    calls = legato.stats().calls
    eager = {scenario.__name__: scenario() for scenario in scenarios}
    assert legato.stats().calls == calls
    print(json.dumps({"found": found, "eager": eager, "replays": replays}))
