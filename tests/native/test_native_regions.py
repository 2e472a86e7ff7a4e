"""Regions as a whole: what they take, what they leave to replay, and what they keep between calls."""

import numpy as np
import pytest
from native_support import FRAMEWORKS, Framework, assert_all_native, compare, programs, python_calls
from scenarios import run_python

import legato
from legato._core import testing


@pytest.fixture(params=FRAMEWORKS)
def fw(request):
    return Framework(request.param)


@pytest.fixture(params=["torch", "paddle"])
def autograd(request):
    return Framework(request.param)


def test_a_chain_is_one_loop(fw):
    function = fw.function("lib.tanh(x * y + 1) * x - y", "x, y")
    compiled = compare(fw, function, [lambda: (fw.random(1, 300, 70), fw.random(2, 70))] * 3)
    assert_all_native(compiled)
    assert programs(compiled)[0].count("loop |") == 1


@pytest.mark.parametrize("keeps_a_view", [False, True])
def test_a_captured_loop_reuses_only_tensors_that_nothing_else_has_met(fw, keeps_a_view):
    @legato.capture_control_flow
    def settle(x):
        older = old = x
        while (x * x).sum() > 0.01:
            new = x * 0.5 + old * 0.25
            if new.max() > 1:
                new = new * 0.5 - 0.125
            older, old, x = old, x[::1] if keeps_a_view else x, new
        return older, old, x

    makers = [lambda seed=seed: (fw.random(seed, 6) * 9,) for seed in range(8)]
    before = testing.repeats()
    compiled = compare(fw, settle, makers, exact=True)
    assert legato.stats(compiled).native_statements > 100
    assert keeps_a_view or testing.repeats() > before + 20
    assert "while" in str(legato.explain(compiled).segments[-1].graph)


def test_a_captured_loop_sees_what_its_turns_change(fw):
    @legato.capture_control_flow
    def settle(x, weights):
        rate, turn = 0.5, 0
        while (x * x).sum() > 0.01:
            x = x * rate + (weights * 0.001).sum()
            rate, turn = rate * 1.01, turn + 1
            if x.max() < 0.5:
                weights[:2] = weights[2:4] * 0.5
        return x, rate, turn

    before = testing.repeats()
    compare(fw, settle, [lambda seed=seed: (fw.random(seed, 6) * 999, fw.random(9, 6)) for seed in range(8)])
    assert testing.repeats() > before


def test_an_op_without_a_kernel_splits_the_region(fw):
    function = fw.function("z = lib.kron(x * 2 + 1, x) * 3; (z * z - z, x)", "x")
    compiled = compare(fw, function, [lambda: (fw.random(1, 6, 5),)] * 3)
    first, _second = programs(compiled)
    assert "kron" in first and "no native kernel" in first
    assert 0 < legato.stats(compiled).native_statements < legato.stats(compiled).statements


def test_new_sizes_get_new_plans(fw):
    function = fw.function("((x * 2).reshape([x.shape[0] * 2, -1]) / x.shape[0], x.shape[0] + 1)", "x")
    compiled = compare(fw, function, [lambda rows=rows: (fw.random(1, rows, 4),) for rows in (3, 3, 4, 5, 6, 7)])
    before = legato.stats(compiled)
    compiled(fw.random(1, 9, 4))
    after = legato.stats(compiled)
    assert after.native_statements > before.native_statements
    assert (after.recordings, after.compiles) == (before.recordings, before.compiles)


def test_ops_before_a_size_that_turned_dynamic_stay_native(fw):
    function = fw.function("y = (x * 2 + 1) * x; y / y.shape[0]", "x")
    assert_all_native(compare(fw, function, [lambda rows=rows: (fw.random(1, rows, 4),) for rows in (3, 3, 4, 5, 6)]))


def test_one_plan_serves_a_changing_number(fw):
    function = fw.function("(x + rate * 0.5) / rate", "x, rate")
    compiled = compare(fw, function, [lambda i=i: (fw.random(1, 8), 0.1 * i) for i in range(1, 7)], exact=True)
    before = legato.stats(compiled).native_statements
    assert python_calls(compiled, fw.random(1, 8), 0.77) == []
    assert legato.stats(compiled).native_statements > before
    assert python_calls(compiled, fw.random(1, 9), 0.77) != []


def test_a_changing_index_gets_a_plan_for_each_value(fw):
    function = fw.function("(x[n] + n) * x[: n + 1]", "x, n")
    compiled = compare(fw, function, [lambda n=n: (fw.random(1, 6, 3), n) for n in (2, 3, 4, 5, 3, 6, -2, 4)])
    assert legato.stats(compiled).native_statements > 0


def test_a_changing_number_meets_a_changing_size(fw):
    function = fw.function("z = x * 2; z * z * (n + z.shape[0])", "x, n")
    assert_all_native(compare(fw, function, [lambda n=n: (fw.random(1, n + 2), n) for n in (2, 2, 3, 4, 5, 6)]))


def test_equal_regions_compile_once(fw):
    legato.reset()
    sources = ("x * 3 + 1", "x * 3 + 1", "x * 3 + 1.0")
    functions = [compare(fw, fw.function(source, "x"), [lambda: (fw.random(1, 4),)] * 3) for source in sources]
    assert [(legato.stats(f).compiles, legato.stats(f).compile_hits) for f in functions] == [(1, 0), (0, 1), (1, 0)]


def test_written_arguments_may_overlap(fw):
    def overlapping(start):
        base = fw.random(1, 16)
        return base[:8], base[start : start + 8], base

    function = fw.function("a[:] = a * 3 + 1; a + b", "a, b, base")
    compiled = compare(
        fw, function, [lambda start=start: overlapping(start) for start in (8, 8, 8, 3, 0, 8)], exact=True
    )
    assert legato.stats(compiled).native_statements > 0


def test_a_bad_index_raises_after_the_writes_before_it():
    fw = Framework("torch")
    function = fw.function("x += 1; rows = F.embedding(i, x); x *= 2; rows", "x, i")
    makers = [lambda index=index: (fw.random(1, 4, 3), fw.tensor([1, index])) for index in (2, 3, 0, 4, -1, 2)]
    assert legato.stats(compare(fw, function, makers, exact=True)).native_statements > 0


@pytest.mark.parametrize("mode", ["warn", "raise", "ignore"])
def test_numpy_hears_of_floating_point_errors(mode):
    fw = Framework("numpy")
    function = fw.function("x -= 1; unused = lib.log(x); x *= 2; lib.exp(x) / x", "x")
    with np.errstate(all=mode, under="ignore"):
        compiled = compare(fw, function, [lambda v=v: (fw.tensor([3.0, v]),) for v in (2, 2, 2, 1, 0, 900, 2)])
    assert ("floating-point error" in programs(compiled)[0]) == (mode != "ignore")


def test_numpy_hears_of_underflow():
    fw = Framework("numpy")
    with np.errstate(under="warn"):
        compare(fw, fw.function("x * x + 1", "x"), [lambda v=v: (fw.tensor([v]),) for v in (1.0, 1.0, 1.0, 1e-200)])


@pytest.mark.parametrize("source", ["(x @ y).clip(-1, 2)", "np.maximum(x + 1, x, x * 2)"])
def test_numpy_warns_as_in_eager(source):
    fw = Framework("numpy")
    y = np.ones((4, 3), "float32")
    y[-1, -1] = np.inf
    function = fw.function(source.replace("np.", "lib."), "x, y")
    compiled = compare(fw, function, [lambda: (fw.random(1, 1, 2, 4), y)] * 3)
    assert legato.stats(compiled).replays == 2


def test_a_large_temporary_keeps_its_layout():
    fw = Framework("numpy")
    function, x = fw.function("2 * x.T + x, x - 2 * x.T", "x"), fw.random(1, 300, 300)
    compiled = legato.jit(function)
    *_, last = (compiled(x) for _ in range(3))
    np.testing.assert_array_equal(last, function(x))
    # Eager's are so only where NumPy can walk the C stack, which a sanitizer prevents.
    assert [result.strides for result in last] == [(4, 1200), (1200, 4)]
    assert legato.stats(compiled).replays == 2


def test_a_temporary_that_was_small_in_a_catch_up_keeps_its_layout_when_large():
    compiled = legato.jit(Framework("numpy").function("(x.T * 2 + x).strides", "x"))
    found = [compiled(np.ones((size, size))) for size in (300, 300, 5, 300, 400, 400)]
    assert found[2:] == [(40, 8), (8, 2400), (8, 3200), (8, 3200)]
    assert legato.stats(compiled).catch_ups > 0


def test_a_stencil_over_a_large_copy_is_native():
    fw = Framework("numpy")
    function = fw.function("g = x * 2; g[1:-1, 1:-1] = 0.5 * (g[:-2, 1:-1] + g[1:-1, 2:]); g", "x")
    assert_all_native(compare(fw, function, [lambda: (fw.random(1, 300, 300),)] * 3, exact=True))


def test_any_byte_but_zero_is_true():
    fw = Framework("numpy")
    masks = np.uint8([[0, 0, 255, 2, 1], [0, 7, 0, 1, 255]]).view(bool)
    function = fw.function("a == b, a != b, a < b, a >= b, ~a, a * 2.0, (a & b).sum()", "a, b")
    assert_all_native(compare(fw, function, [lambda: masks] * 3, exact=True))


def test_numpy_keeps_read_only_arrays():
    def make(writeable):
        x = np.ones(4)
        x.flags.writeable = writeable
        return (x,)

    fw = Framework("numpy")
    compare(fw, fw.function("x *= 2; x + 1", "x"), [lambda w=w: make(w) for w in (True, True, True, False)])


def test_gradients_are_left_to_replay(autograd):
    compiled = legato.jit(autograd.function("(x * x + x).sum()", "x"))
    for _ in range(3):
        compiled(autograd.random(1, 4))
    x = autograd.random(1, 4).requires_grad_()
    compiled(x).backward()
    np.testing.assert_allclose(x.grad.numpy(), 2 * x.detach().numpy() + 1, rtol=1e-6)
    assert legato.stats(compiled).native_statements > 0


def test_a_write_invalidates_a_saved_tensor(autograd):
    def double(x):
        x[:] = x * 2

    compiled = legato.jit(double)
    for _ in range(3):
        x, weight = autograd.random(1, 4), autograd.random(2, 4).requires_grad_()
        loss = (x * weight).sum()
        compiled(x)
    assert legato.stats(compiled).native_statements > 0
    with pytest.raises(RuntimeError, match=r"(?i)inplace"):
        loss.backward()


def test_changed_weights_are_seen(autograd):
    nn = autograd.lib.nn
    net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
    compiled, x = legato.jit(lambda x: net(x)), autograd.random(1, 2, 8)
    with autograd.lib.no_grad():
        for seed in range(4):
            weight = net[0].weight
            (weight.data.copy_ if autograd.name == "torch" else weight.set_value)(autograd.random(seed, *weight.shape))
            np.testing.assert_allclose(compiled(x).numpy(), net(x).numpy(), atol=1e-5)
    assert_all_native(compiled)


def test_torch_contexts_and_lazy_negation():
    fw = Framework("torch")
    torch = fw.lib
    function = fw.function("x @ x + i * 0.5", "x, i")
    compiled = compare(fw, function, [lambda: (fw.random(1, 4, 4), fw.tensor([1]))] * 3)
    x, i = fw.random(1, 4, 4), fw.tensor([1])
    torch.testing.assert_close(compiled(x._neg_view(), i), function(x._neg_view(), i))
    with torch.autocast("cpu"):
        assert torch.equal(compiled(x, i), function(x, i))
    with torch.inference_mode():
        assert compiled(x, i).is_inference()
    with torch.autograd.forward_ad.dual_level():
        result = compiled(torch.autograd.forward_ad.make_dual(x, x), i)
        assert torch.autograd.forward_ad.unpack_dual(result).tangent is not None
    torch.set_default_dtype(torch.float64)
    try:
        assert compiled(x, i).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("flag", "value"), [("FLAGS_check_nan_inf", True), ("FLAGS_use_stride_kernel", False)])
def test_paddles_flags_are_heeded(flag, value):
    fw = Framework("paddle")
    function = fw.function("y = x * 2; v = y.reshape([2, 2]); y[0] = 5.0; lib.log(v)", "x")
    compiled = compare(fw, function, [lambda: (fw.lib.ones([4]),)] * 3)
    assert legato.stats(compiled).native_statements > 0
    x = fw.tensor(np.float32([1, 1, 1, -1]))
    fw.lib.set_flags({flag: value})
    try:
        assert str(fw.attempt(compiled, [x])) == str(fw.attempt(function, [x]))
    finally:
        fw.lib.set_flags({flag: not value})


@pytest.mark.parametrize("view", ["reshape([-1])", "reshape([1, 1])", "reshape([])", "flatten()", "unsqueeze(0)"])
def test_a_write_through_a_reshaped_scalar(view):
    fw = Framework("paddle")
    function = fw.function(f"v = x.{view}; v.scale_(2.0, 1.0); v + x", "x")
    compiled = compare(fw, function, [lambda: (fw.lib.ones([]),)] * 3, exact=True)
    assert legato.stats(compiled).native_statements > 0


def test_self_check_finds_a_wrong_rule():
    code = """
import numpy as np, legato
from legato.backends.native import numpy as rules
rules.TABLE.rules[np.sin] = rules.TABLE.rules[np.cos]
f = legato.jit(lambda x: np.sin(x) * 2)
print(all(f(np.zeros(3))[0] == 0 for _ in range(4)))
"""
    run = run_python(code, LEGATO_VERIFY="1")
    assert run.stdout == "True\n" and "disagree on the elements" in run.stderr


def test_the_instruction_set_can_be_capped():
    code = "import legato; from legato.backends.native._primitives import instruction_set; print(instruction_set)"
    assert run_python(code, LEGATO_ISA="baseline").stdout == "baseline\n"
    assert run_python(code, LEGATO_ISA="avx2").stdout in ("baseline\n", "avx2\n")


@pytest.mark.parametrize(
    ("variable", "value"), [("LEGATO_ISA", "sse9"), *[("LEGATO_NUM_THREADS", v) for v in ("0", "two", "2.5")]]
)
def test_a_bad_setting_is_reported(variable, value):
    run = run_python("import legato", **{variable: value})
    assert run.returncode != 0 and f"{variable} must be" in run.stderr and repr(value) in run.stderr


@pytest.mark.parametrize("options", ["", ", is_causal=True", ", k[..., 0].unsqueeze(-2) > -1"])
def test_attention_over_several_blocks_of_queries(options):
    fw = Framework("torch")
    function = fw.function(f"F.scaled_dot_product_attention(q, k, k * 2{options})", "q, k")
    assert_all_native(compare(fw, function, [lambda: (fw.random(1, 2, 3, 130, 20), fw.random(2, 2, 3, 101, 20))] * 3))


def test_transposed_operands_larger_than_a_tile(fw):
    for dtype in ("float32", "float64", "int32", "int64"):
        makers = [lambda dtype=dtype: (fw.random(1, 75, 130, dtype=dtype), fw.random(2, 130, 75, dtype=dtype))] * 3
        assert_all_native(compare(fw, fw.function("x + y.T - x * x", "x, y"), makers, exact=True))


NORM_WITHOUT_AUTOCAST = """
def function(x, dtype):
    for _ in range(3):
        with lib.amp.auto_cast(False, dtype=dtype):
            with lib.amp.auto_cast(False, custom_black_list={"sin"}):
                x = x * lib.rsqrt(x.pow(2).mean(-1, keepdim=True))
            x = STEP
        x = x * 0.5 + 1
    tracer._set_amp_op_list({"cos"}, set())
    tracer._amp_dtype = dtype
    return x
"""


@pytest.fixture
def amp_tracer():
    tracer = Framework("paddle").lib.framework._dygraph_tracer()
    before = tracer._amp_level, tracer._amp_dtype, tracer._get_amp_op_list()
    yield tracer
    tracer._amp_level, tracer._amp_dtype, lists = before
    tracer._set_amp_op_list(*lists)


@pytest.mark.parametrize(
    ("step", "regions"),
    [("x + len(tracer._get_amp_op_list()[0])", 1), ("lib.cummax(x, 0)[0] + x", 4)],
)
def test_leaving_autocast_does_not_end_a_region(amp_tracer, step, regions):
    fw = Framework("paddle")
    names = {"lib": fw.lib, "tracer": amp_tracer}
    exec(NORM_WITHOUT_AUTOCAST.replace("STEP", step), names)
    compiled = legato.jit(names["function"])

    def observe(function, seed):
        amp_tracer._amp_dtype = "float32"
        amp_tracer._set_amp_op_list(set(), set())
        result = function(fw.random(seed, 4, 6), "bfloat16").numpy()
        return result, (amp_tracer._amp_level, amp_tracer._amp_dtype, amp_tracer._get_amp_op_list())

    for seed in range(5):
        (got, got_state), (want, want_state) = observe(compiled, seed), observe(names["function"], seed)
        np.testing.assert_allclose(got, want, rtol=1e-3)
        assert got_state == want_state
    assert legato.stats(compiled).native_statements > 0
    assert len(programs(compiled)) == regions, programs(compiled)
    assert "left to replay" not in "".join(programs(compiled))


def test_paddles_autocast_sends_a_call_to_replay(amp_tracer):
    """On a CPU it widens halves. `auto_cast` only warns there, so this sets what it would."""
    fw = Framework("paddle")
    levels = fw.lib.base.core.AmpLevel

    def make(level):
        amp_tracer._amp_level, amp_tracer._amp_dtype = levels.O0, "float16"
        x = fw.random(1, 3, 4, dtype="float16")
        amp_tracer._amp_level = level
        return (x,)

    makers = [lambda level=level: make(level) for level in (levels.O0, levels.O0, levels.O0, levels.O1)]
    compiled = compare(fw, fw.function("lib.concat([lib.concat([x, x]), x])", "x"), makers)
    assert legato.stats(compiled).native_statements > 0
    assert "autocast" in programs(compiled)[0]
