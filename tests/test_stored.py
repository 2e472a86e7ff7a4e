"""What a release has stored opens in every later one.

Each file in `stored/0.1.0` is `pickle.dumps` of a compiled `Linear(2, 1)`, with the weights 1 and 2 and the bias 3.
"""

import pickle
from pathlib import Path

import pytest
from scenarios import Library

import legato

STORED = sorted(Path(__file__).with_name("stored").glob("*/*.pickle"))


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_pickled_module_loads_with_its_weights_and_is_compiled(path):
    name = path.stem.partition("_")[0]
    pytest.importorskip(name)
    model = pickle.loads(path.read_bytes())
    for first in range(4):
        assert model(Library(name).of([[first, 1]])).tolist() == [[first + 5]]
    assert legato.stats(model).replays == 3
    assert sorted(model.state_dict()) == ["bias", "weight"]
