"""What the adapters assume of the frameworks, and what happens where a release differs."""

import re
from pathlib import Path

import numpy as np
import pytest
from commands import needs, python
from scenarios import like_eager, on

from legato.frameworks.adapter import Role, role_of_op

# One of the adapter's own, one that it can do without, one each of the native table and of the compiler, and so on.
# `scripts/test-releases` hides every name.
HIDDEN = {
    "numpy": "_extobj_contextvar",
    "torch": "_len_torch_dispatch_stack _is_tracing _TorchCompileWrapper _get_current_graph_task_keep_graph",
    "paddle": "_get_amp_attrs _register_save_pre_hook _prepare_attributes ASTStaticFunction",
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(name)) for name in HIDDEN])
def test_missing_private_name_costs_only_speed(name):
    ran = python(Path(__file__).with_name("hiding.py"), name, *HIDDEN[name].split())
    assert re.fullmatch(r"hid \d+ names\n", ran.stdout), ran.stdout + ran.stderr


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
    f = jit(lambda x: (x.is_contiguous(), x.contiguous() * 2, x.is_contiguous()))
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
