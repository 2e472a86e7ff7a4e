"""A rule declines with a reason. Anything else that it raises is a bug, which replay covers and the tests see."""

import importlib
import re

import pytest
from native_support import FRAMEWORKS, Framework, compare

import legato
from legato.backends.native import errors, table


def reason_for(source):
    fw = Framework("numpy")
    function = fw.function(f"{source} * 2 + 1", "x")
    compiled = compare(fw, function, [lambda: (fw.random(1, 3, 4),)] * 3)
    assert legato.stats(compiled).replays == 2
    return legato.explain(compiled).segments[0].ops[0].reason


def test_explain_gives_the_reason_of_a_rule_that_declines():
    assert reason_for("lib.zeros((3, 4), order='F')") == "it asks for another order or device"


def test_a_rule_declines_an_argument_that_it_does_not_know():
    assert re.search("does not know these arguments.*'initial'", reason_for("lib.sum(x, 0, initial=1.0)"))


def test_a_rules_own_error_is_called_a_bug(monkeypatch):
    monkeypatch.setattr("legato.backends.native.shapes.tensor", lambda x: x.missing)
    assert re.search("its rule has a bug: AttributeError at .*missing", reason_for("lib.tanh(x)"))
    check_and_forget_bugs()


def test_a_misspelt_primitive_is_called_a_bug(monkeypatch):
    monkeypatch.setattr("legato.backends.native.arithmetic.binary", lambda b, op, *rest: b.map("plsu", *rest))
    assert re.search("its rule has a bug.*no primitive plsu", reason_for("(x + x)"))
    check_and_forget_bugs()


def check_and_forget_bugs():
    assert errors.BUGS
    errors.BUGS.clear()


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_every_rule_names_an_op_of_its_framework(name):
    """But for the forms that are derived from a name: in place, as an operator, and `amax` beside `max`."""
    pytest.importorskip(name)
    importlib.import_module(f"legato.backends.native.{name}")
    derived = re.compile(r".*_|i(lt|le|gt|ge|eq|ne)|a(max|min)")
    assert [missing for missing in table.MISSING_NAMES if not derived.fullmatch(missing)] == []


@pytest.mark.parametrize("name", ["fabs", "reciprocal", "sign", "isnan", "isinf", "isfinite", "square", "logical_not"])
def test_a_ufunc_of_a_plain_number_is_declined(name):
    fw = Framework("numpy")
    function = fw.function(f"(x + lib.{name}(3)) * 2 + 1", "x")
    compiled = compare(fw, function, [lambda: (fw.random(1, 3, 4),)] * 3)
    assert legato.stats(compiled).replays == 2
    assert not errors.BUGS
