"""What the adapters assume of the frameworks, and what happens where a release differs."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from commands import needs, python
from scenarios import AUTOGRAD, Library, like_eager, on
from signatures.accept import unknown

import legato
from legato.backends.native.table import is_later
from legato.frameworks.adapter import Role, role_of_op

# One that the adapter needs, and one that only a compiler does. `scripts/test-releases` hides every name.
HIDDEN = {
    "numpy": "_extobj_contextvar",
    "torch": "_len_torch_dispatch_stack _TorchCompileWrapper",
    "paddle": "_get_amp_attrs PartialProgramLayer",
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(name)) for name in HIDDEN])
def test_missing_private_name_costs_only_speed(name):
    ran = python(Path(__file__).with_name("hiding.py"), name, *HIDDEN[name].split())
    assert ran.returncode == 0, ran.stdout + ran.stderr


@on("torch")
def test_no_op_with_a_schema_writes_unseen(lib):
    from legato.frameworks.torch import _classify

    unseen = set()
    for name in dir(lib._C._VariableFunctions):
        schemas = lib._C._jit_get_schemas_for_operator(f"aten::{name}")
        operands = [one for schema in schemas for one in schema.arguments if str(one.type) == "Tensor"]
        writes = any(one.alias_info and one.alias_info.is_write and not one.kwarg_only for one in operands)
        if writes and _classify(getattr(lib._C._VariableFunctions, name)) is Role.OP:
            unseen.add(name)
    # Only the overloads that TorchScript calls write there.
    assert unseen <= {"fbgemm_linear_fp16_weight", "fbgemm_linear_fp16_weight_fp32_activation"}


def test_random_ops_are_told_from_those_that_sound_like_them():
    draws = "randn dirichlet multinomial poisson _standard_gamma top_p_sampling new_empty shuffle_batch"
    others = "grid_sample index_sample upsample_nearest2d special_gammaln is_empty poisson_nll_loss channel_shuffle"
    assert {role_of_op(name) for name in draws.split()} == {Role.RANDOM}
    assert {role_of_op(name) for name in others.split()} == {Role.OP}


@like_eager(whole=False, replays=2)
def test_shuffle_changes_a_list(jit, lib):
    generator = np.random.default_rng(0)

    @jit
    def f(x, order):
        generator.shuffle(order)
        own = [1, 2, 3, 4, 5]
        np.random.shuffle(own)
        return x * 2, own

    for _ in range(6):
        order = [1, 2, 3, 4]
        yield f(lib.new(), order), order


@like_eager(whole=False, replays=2)
def test_ufunc_made_of_a_builtin_sees_earlier_effects(jit, lib):
    log = []
    note = np.frompyfunc(log.append, 1, 1)

    @jit
    def f(x):
        log.append("before")
        note(x * 2)

    for _ in range(5):
        f(lib.new(1))
        yield list(log)
        log.clear()


@like_eager("paddle", replays=2)
def test_contiguous_changes_its_tensor(jit, lib):
    f = jit(lambda x: (x.is_contiguous(), x.contiguous().shape, x.is_contiguous()))
    for _ in range(4):
        yield f(lib.new(2, 3).T)


@like_eager("torch", whole=False, replays=2)
def test_counter_that_ops_advance_is_read_in_its_place(jit, lib):
    count = lib._C._autograd._get_sequence_nr

    @jit
    def f(x):
        before = count()
        return x * 2 + 1, count() > before

    for _ in range(6):
        yield f(lib.new(grad=True))


def trained(lib, wrap):
    """A small model's losses, and then what it infers for several sizes."""
    nn = lib.nn
    norm = nn.BatchNorm1D if lib.name == "paddle" else nn.BatchNorm1d
    layers = nn.Linear(4, 8), norm(8), nn.GELU(), nn.Dropout(0.2), nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 2)
    model = wrap(nn.Sequential(*layers))
    if lib.name == "paddle":
        optimizer = lib.optimizer.SGD(0.1, parameters=model.parameters())
    else:
        optimizer = lib.optim.SGD(model.parameters(), 0.1)
    for _ in range(4):
        loss = (model(lib.new(5, 4)) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad() if lib.name == "paddle" else optimizer.zero_grad()
        yield loss.item()
    model.eval()
    with lib.no_grad():
        for rows in (2, 2, 3, 4):
            yield model(lib.new(rows, 4)).sum().item()


@pytest.mark.parametrize("backend", ["native", "compiler"])
@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(name)) for name in AUTOGRAD])
def test_model_trains_and_infers(name, backend):
    chosen = {"paddle": "paddle", "torch": "eager"}[name] if backend == "compiler" else backend
    wanted = list(trained(Library(name), lambda model: model))
    if chosen == "paddle" and not find_spec("paddle.jit.dy2static.parameter_recorder"):
        pytest.skip("this release of Paddle lacks what its compiler's back end needs")
    got = list(trained(Library(name), lambda model: legato.jit(model, backend=chosen, fullgraph=True)))
    assert got == pytest.approx(wanted, abs=1e-4)
    stats = legato.stats()
    assert stats.replays >= 4
    assert stats.compiles > 0


@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(name)) for name in AUTOGRAD])
def test_rules_know_the_signatures_of_this_release(name):
    assert not list(unknown(name)), f"hold the rules against these, and run: python -m signatures.accept {name}"


@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(name)) for name in AUTOGRAD])
def test_release_that_is_unlike_the_installed_one(name):
    ran = python(Path(__file__).with_name("other_release.py"), name)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "Exception" not in ran.stderr


def test_which_releases_are_later():
    later = [is_later(version, 2, 14) for version in ("2.8.0", "2.14.1+cpu", "2.15.0a0+git1", "3.0", "0.0.0", "dev")]
    assert later == [False, False, True, True, True, True]
