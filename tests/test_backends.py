"""The `paddle` back end and those of `torch.compile` do what eager does."""

import gc
import weakref

from compilers import compiled_like_eager, gradient, grads, small_model, with_compiler
from scenarios import outcome

import legato


@compiled_like_eager(runs=3, compiles=1)
def test_inference_sees_changed_weights(jit, lib):
    model = jit(small_model(lib))
    with lib.no_grad():
        for _ in range(4):
            yield model(lib.new(3, 4))
            model[0].weight.add_(lib.ones_like(model[0].weight))


@compiled_like_eager(runs=5, compiles=2)
def test_sizes_turn_dynamic(jit, lib):
    model = jit(small_model(lib))
    for rows in (3, 3, 4, 5, 6, 9):
        x = lib.new(rows, 4, grad=True)
        model(x).sum().backward()
        yield grads(x, *model.parameters())


@compiled_like_eager(runs=4, compiles=2)
def test_sizes_are_computed_checked_and_returned(jit, lib):
    def halves(x):
        y = lib.tanh(x)
        rows, columns = y.shape
        z = y.reshape([rows * 2, columns // 2])
        return (z * 2).reshape([-1, rows]), z.sum(0) / rows, rows * columns

    f = jit(halves, dynamic=True)
    for shape in [(3, 4), (5, 4), (7, 6), (2, 10), (6, 6)]:
        yield f(lib.new(*shape))


@compiled_like_eager(runs=3)
def test_branch_on_an_intermediate_size(jit, lib):
    def f(x):
        y = lib.concat([x, x]) * 2
        return y + 1 if y.shape[0] < 9 else y[1:].squeeze() - 1

    f = jit(f)
    for length in (2, 2, 3, 4, 5, 6, 1, 3):
        yield f(lib.new(length))


@compiled_like_eager(runs=3, compiles=3)
def test_changing_numbers_compile_no_more(jit, lib):
    f = jit(lambda x, n, rate: lib.tanh(lib.sin(x) * n + x[n % 3] + x[None, ..., n % 2]) * rate + 1)
    for n in range(2, 9):
        yield f(lib.new(3, 3), n, 1 / n)


@compiled_like_eager(runs=3)
def test_results_share_memory_as_in_eager(jit, lib):
    def f(x):
        y = x + 1
        return x[1], y, y.reshape([-1]), y[0], x + 1, x.clone()

    f = jit(f)
    for _ in range(4):
        x = lib.new(2, 3)
        results = f(x)
        for i, result in enumerate(results):
            result[0] = 10.0 * i
            yield x, results


@compiled_like_eager(runs=3)
def test_writes_to_intermediates_and_through_views(jit, lib):
    def f(x):
        y = x * 2
        y.add_(x)
        y[0] = 5.0
        z = y + 1
        row = z[1]
        z.add_(x)
        row.add_(row)
        return y * z, row * 3

    f = jit(f)
    for _ in range(4):
        yield f(lib.new(2, 3))


@compiled_like_eager(runs=2)
def test_write_to_an_argument_that_may_overlap_another(jit, lib):
    def f(a, b):
        a.add_(b * 2)
        return a + b

    f = jit(f)
    for start in (4, 4, 4, 2, 0):
        base = lib.new(8)
        yield f(base[:4], base[start : start + 4]), base


@compiled_like_eager(runs=3)
def test_write_before_a_failing_op_happens_once(jit, lib):
    def f(counter, x, index):
        counter.add_(lib.ones_like(counter))
        lib.take(x * 2, index)
        return x + counter

    f, counter = jit(f), lib.new()
    for index in (1, 1, 2, 99, 0):
        yield outcome(f, counter, lib.new(), lib.of([index], "int64")), counter


@compiled_like_eager(runs=2, compiles=2)
def test_batch_norm_trains_in_one_region(jit, lib):
    norm = lib.nn.BatchNorm1D if lib.name == "paddle" else lib.nn.BatchNorm1d
    model = jit(lib.nn.Sequential(lib.nn.Linear(4, 3), norm(3), lib.nn.Tanh(), lib.nn.Linear(3, 2)))
    for _ in range(2):
        (model(lib.new(5, 4)) * model(lib.new(5, 4))).sum().backward()
        yield list(model.state_dict().values()), model[0].weight.grad


@compiled_like_eager(runs=6)
def test_random_draws_are_eagers(jit, lib):
    f = jit(lambda x: lib.tanh(lib.nn.functional.dropout(x * 2, 0.5) + 1) + lib.rand([6]))
    for _ in range(4):
        x = lib.new(6, grad=True)
        f(x).sum().backward()
        yield x.grad, lib.rand([2])


@compiled_like_eager(runs=4)
def test_data_dependent_size_splits_the_region(jit, lib):
    f = jit(lambda x: lib.masked_select(x * 2, x > 0).sum() + 1)
    for _ in range(4):
        yield f(lib.new(9))


@compiled_like_eager(runs=3, compiles=1)
def test_wrong_sizes_raise_and_spoil_nothing(jit, lib):
    f = jit(lambda a, b: lib.tanh(a @ b) + 1, dynamic=False)
    for rows in (3, 5, 3, 3, 3):
        yield outcome(f, lib.new(2, 3), lib.new(rows, 2))


@compiled_like_eager(runs=4)
def test_grad_mode_inside_and_outside(jit, lib):
    def f(x):
        with lib.no_grad():
            frozen = lib.tanh(x) * 2
        return frozen * x + 1, frozen

    f = jit(f)
    for enabled in (True, True, False, False, True):
        x = lib.new(grad=True)
        with lib.set_grad_enabled(enabled):
            yield f(x)


@compiled_like_eager("torch", runs=3, tolerance=2e-2)
def test_autocast_is_a_part_of_the_context(jit, lib):
    model = jit(small_model(lib))
    for enabled in (False, False, True, True, False):
        x = lib.new(3, 4, grad=True)
        with lib.autocast("cpu", enabled=enabled):
            y = model(x)
        yield y, gradient(lib, y.float().sum(), x, create_graph=True)


@compiled_like_eager("paddle", runs=2, tolerance=2e-2)
def test_amp_level_is_a_part_of_the_context(jit, lib):
    """`auto_cast` only warns on a CPU, so this sets what it would."""
    f, amp = jit(lambda a, b: lib.exp(a) + b), lib.base.core._get_amp_attrs()
    tracer = lib.framework._dygraph_tracer()
    before = amp._amp_level, amp._amp_dtype, tracer._get_amp_op_list()
    try:
        for level in ("O0", "O0", "O1", "O1"):
            x = lib.new().astype("float16")
            amp._amp_level, amp._amp_dtype = getattr(lib.base.core.AmpLevel, level), "float16"
            tracer._set_amp_op_list(set(), {"exp"})
            yield f(x, x) if level == "O1" else f(lib.new(), lib.new())
    finally:
        amp._amp_level, amp._amp_dtype, lists = before
        tracer._set_amp_op_list(*lists)


@compiled_like_eager("torch", runs=2)
def test_inference_mode(jit, lib):
    model = jit(small_model(lib))
    with lib.inference_mode():
        for _ in range(3):
            result = model(lib.new(3, 4))
            yield result, result.is_inference()


@compiled_like_eager(runs=3)
def test_second_derivative(jit, lib):
    f = jit(lambda x, y: lib.tanh(x) * y)
    for _ in range(4):
        x = lib.new(grad=True)
        first = gradient(lib, f(x, x * x).sum(), x, create_graph=True)
        yield first, gradient(lib, first.sum(), x)


@compiled_like_eager(tolerance=1e-3)
def test_third_derivative_and_second_of_a_normalisation(jit, lib):
    norm = (lib.nn.BatchNorm1D if lib.name == "paddle" else lib.nn.BatchNorm1d)(3)
    for f, order in ((jit(lambda x: lib.sin(x) * x), 3), (jit(lambda x: norm(x * x) * x), 2)):
        for _ in range(3):
            x = lib.new(4, 3, grad=True)
            y = f(x)
            for remaining in reversed(range(order)):
                y = gradient(lib, (y * y).sum(), x, create_graph=remaining > 0)
            yield y.detach()


@compiled_like_eager(runs=3)
def test_results_are_differentiated_one_by_one(jit, lib):
    f = jit(lambda a, b: (lib.tanh(a).sum(), lib.sqrt(b * 0).sum() + 1))
    for _ in range(4):
        a, b = lib.new(grad=True), lib.new(grad=True)
        first, second = f(a, b)
        first.backward()
        yield grads(a, b)
        second.backward()
        yield grads(a, b)


@compiled_like_eager(runs=3)
def test_retained_graph(jit, lib):
    model = jit(small_model(lib))
    for _ in range(4):
        loss = model(lib.new(3, 4)).sum()
        loss.backward(retain_graph=True)
        loss.backward()
        yield grads(*model.parameters())


@compiled_like_eager(runs=3)
def test_hook_on_a_result_sees_the_gradient_of_later_results(jit, lib):
    def f(x):
        features = lib.tanh(x * 2)
        return features, (features * features).sum()

    f = jit(f)
    for _ in range(4):
        x = lib.new(grad=True)
        features, loss = f(x)
        features.register_hook(lambda gradient: gradient * 3)
        loss.backward()
        yield x.grad


@compiled_like_eager(runs=6)
def test_overwritten_result_raises_only_where_eager_does(jit, lib):
    for f in (jit(lambda x: lib.exp(x * 2)), jit(lambda x: lib.exp(x) * 2)):
        for _ in range(4):
            x = lib.new(grad=True)
            y = f(x)
            y.add_(lib.ones_like(y))
            yield outcome(y.sum().backward) is None, x.grad


@compiled_like_eager(runs=2)
def test_overwritten_argument_raises_only_where_eager_does(jit, lib):
    for f in (jit(lambda w, x: (w * x).sum()), jit(lambda w, x: lib.tanh(w + x).sum())):
        for _ in range(3):
            w, x = lib.new(grad=True), lib.new()
            loss = f(w, x)
            x.add_(x)
            yield outcome(loss.backward) is None, w.grad


@compiled_like_eager(runs=3)
def test_catch_up_goes_on_with_tensors_that_the_recording_did_not_use(jit, lib):
    def f(x, index):
        spare, y = lib.tanh(x), lib.sin(x) * 2
        try:
            return lib.take(y + lib.rand([3]), index).sum()
        except Exception:
            return spare.sum()

    f = jit(f)
    for index in (1, 1, 2, 99):
        x = lib.new(grad=True)
        f(x, lib.of([index], "int64")).backward()
        yield x.grad


@with_compiler()
def test_nothing_is_kept_alive(jit, lib):
    model = legato.jit(small_model(lib), backend=jit.backend, min_region_size=1)
    references = [weakref.ref(model), weakref.ref(model[0].weight)]
    for _ in range(3):
        x = lib.new(3, 4, grad=True)
        y = model(x)
        references += [weakref.ref(x), weakref.ref(y)]
    del model, x, y
    gc.collect()
    assert jit.served() == 2
    assert [reference() for reference in references] == [None] * 8


@compiled_like_eager(runs=2)
def test_detached_argument_gets_no_gradient(jit, lib):
    f = jit(lambda a, b: (a * b.detach()).sum())
    for _ in range(3):
        a, b = lib.new(grad=True), lib.new(grad=True)
        f(a, b).backward()
        yield grads(a, b)


@compiled_like_eager(runs=4)
def test_weights_are_only_read_whatever_their_strides(jit, lib):
    weight = lib.nn.Linear(3, 2).weight
    turned = weight.detach().T
    turned.persistable = True
    f = jit(lambda w, x: lib.tanh(w.reshape([6]) * 2).sum() + (w + 1)[0] * x)
    with lib.no_grad():
        for own in (weight, weight, weight, turned, turned, turned):
            yield f(own, lib.new(1)), own, own.is_contiguous()
            weight.add_(lib.ones_like(weight))
