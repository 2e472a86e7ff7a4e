"""Modules, gradients, contexts, random state and sizes."""

import contextlib
import copy
import functools
import pickle
import sys
import warnings
from importlib.util import find_spec

import numpy as np
import pytest
from scenarios import ALL, AUTOGRAD, Library, like_eager, on, outcome

import legato
from benchmarks.zoo import networks


def small_net(lib):
    nn = lib.nn
    norm = nn.BatchNorm1D if lib.name == "paddle" else nn.BatchNorm1d
    return nn.Sequential(nn.Linear(3, 4), norm(4), nn.Dropout(0.3), nn.Tanh(), nn.Linear(4, 2))


@like_eager(*AUTOGRAD, replays=5)
def test_training_and_evaluation(jit, lib):
    model = jit(small_net(lib))
    for training in (True,) * 4 + (False,) * 4:
        model.train() if training else model.eval()
        loss = model(lib.new(5, 3)).sum()
        loss.backward()
        yield loss, [one.grad for one in model.parameters()], list(model.state_dict().values())


@like_eager(*AUTOGRAD, replays=8)
def test_changes_to_a_model_are_seen(jit, lib):
    model = jit(small_net(lib))
    model.eval()
    add_hook = model[0].register_forward_post_hook if lib.name == "paddle" else model[0].register_forward_hook
    changes = [
        lambda: None,
        lambda: setattr(model[0], "weight", lib.nn.Linear(3, 4).weight),
        lambda: add_hook(lambda module, inputs, output: output * 2),
        lambda: setattr(model, "3", lib.nn.ReLU()),
        lambda: model[2].train(),
    ]
    for change in changes:
        change()
        yield [model(lib.new(2, 3)) for _ in range(5)]


@on(*AUTOGRAD)
def test_second_instance_and_copies_use_their_own_weights(lib):
    first, second = lib.nn.Linear(3, 2), lib.nn.Linear(3, 2)
    keys = list(first.state_dict())
    assert legato.jit(first, backend="replay") is first
    legato.jit(second, backend="replay")
    x = lib.new(2, 3)
    first(x)
    clones = [copy.deepcopy(second)] + ([pickle.loads(pickle.dumps(second))] if lib.name == "torch" else [])
    for model in (second, *clones):
        with lib.no_grad():
            model.weight[0, 0] = float(lib.new()[0])
        assert model(x).tolist() == type(model).forward(model, x).tolist()
        assert (legato.stats(model).replays, legato.stats(model).recordings) == (1, 0)
    assert list(first.state_dict()) == keys
    assert legato.unjit(first) is first
    assert "forward" not in vars(first)


@like_eager(*AUTOGRAD, replays=4)
def test_grad_modes_nest_and_follow_the_caller(jit, lib):
    @lib.no_grad()
    def frozen(x):
        yield x * 2, lib.is_grad_enabled()
        with lib.enable_grad():
            live = x * 3
        yield live

    f = jit(lambda x: (*frozen(x), x * 4, (x * 5).requires_grad))
    for enabled in (True, True, True, False, False, True):
        with lib.set_grad_enabled(enabled):
            yield f(lib.new(grad=True)), lib.is_grad_enabled()


@like_eager("torch", replays=4)
def test_autocast_and_inference_mode(jit, lib):
    torch = lib.module

    @jit
    def f(a):
        with torch.autocast("cpu", torch.bfloat16):
            low = a @ a
        with torch.inference_mode():
            frozen = a * 2
        return low, low.dtype == (a @ a).dtype, frozen.is_inference()

    for outer in [contextlib.nullcontext()] * 3 + [torch.autocast("cpu", torch.bfloat16)] * 3:
        with outer:
            yield f(lib.new(2, 2, grad=True))


@like_eager("torch", whole=False, replays=2)
def test_modes_and_subclasses_see_every_op(jit, lib):
    torch, seen = lib.module, []

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), keywords=None):
            seen.append(function.__name__)
            return function(*args, **keywords or {})

    class Subclass(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), keywords=None):
            seen.append("subclass")
            return super().__torch_function__(function, types, args, keywords)

    f = jit(lambda x: torch.tanh(x * 2))
    for context, kind in [
        (contextlib.nullcontext, torch.Tensor),
        (Mode, torch.Tensor),
        (contextlib.nullcontext, Subclass),
    ]:
        for _ in range(3):
            x = lib.new().as_subclass(kind)
            with context():
                result = f(x)
            yield result.tolist(), seen


@like_eager(*ALL, replays=6, recordings=4)
def test_sizes_turn_dynamic(jit, lib):
    @jit
    def f(x):
        rows, columns = x.shape
        flat = (x * 2).reshape([rows * columns])
        return flat[: flat.shape[0] // 2] / len(x), rows

    for rows in range(2, 12):
        yield f(lib.new(rows, 4))


@like_eager(*ALL, replays=4)
def test_branch_on_a_size_that_depends_on_data(jit, lib):
    @jit
    def f(x, log):
        log.append(x * 2)
        positive = x[x > 0]
        return positive * 2 if positive.shape[0] > 1 else -x

    for signs in [(1, 1, -1), (1, 1, 1), (1, -1, -1), (-1, -1, -1)] * 4:
        log = []
        yield f(abs(lib.new()) * lib.of(signs), log), log


@like_eager(*ALL, replays=2)
def test_iteration_over_a_tensor_guards_its_length(jit, lib):
    f = jit(lambda x: sum(row * 2 for row in x))
    for rows in (2, 2, 3, 2):
        yield f(lib.new(rows, 3))


@like_eager(replays=3)
def test_numpy_functions_scalars_and_generators(jit, lib):
    generator = np.random.default_rng(3)

    @jit
    def f(x, out):
        np.add(x, generator.normal(size=3), out)
        return np.median(out), (x > 0).any(), np.where(x > 0, x, np.float32(2)), x / float(np.sqrt(x.shape[0])), x.T

    for _ in range(4):
        out = np.zeros(3)
        yield f(lib.new(), out), out


@like_eager(whole=False, replays=2)
def test_numpy_error_callback_sees_earlier_effects(jit, lib):
    log = []

    @jit
    def f(x):
        log.append("before")
        return x / 0

    for mode in ("ignore",) * 3 + ("call",) * 3:
        with np.errstate(all=mode, call=(lambda *_: log.append("called")) if mode == "call" else None):
            yield f(lib.new()), log


def real_models():
    if find_spec("paddle"):
        yield from (("paddle", name) for name in ("resnet18", "mobilenet_v3_small"))
    if find_spec("transformers"):
        yield from (("torch", name) for name in ("Bert", "GPT2", "Llama"))


@pytest.mark.parametrize(("framework", "name"), list(real_models()))
def test_real_model_is_one_segment(framework, name):
    lib = Library(framework)
    if framework == "paddle":
        model = getattr(lib.vision.models, name)()
        inputs = [lib.new(1, 3, 32, 32) for _ in range(3)]
    else:
        import transformers

        sizes = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 2, "vocab_size": 99}
        model = getattr(transformers, f"{name}Model")(getattr(transformers, f"{name}Config")(**sizes))
        inputs = [lib.randint(0, 99, (1, 7)) for _ in range(3)]
    model.eval()
    with lib.no_grad():
        wanted = [model(x)[0].tolist() for x in inputs]
        legato.jit(model, backend="replay", fullgraph=True)
        assert [model(x)[0].tolist() for x in inputs] == wanted
    assert (legato.stats(model).recordings, legato.stats(model).replays) == (1, 2)


@like_eager(whole=False, replays=2)
def test_items_of_an_object_array_see_earlier_effects(jit, lib):
    log = []

    class Item:
        def __add__(self, other):
            log.append(len(log))

    @jit
    def f(x):
        log.append("before")
        return len(x + 1), len(log)

    for holds_objects in (False,) * 4 + (True,) * 2:
        yield f(np.array([Item()]) if holds_objects else lib.new()), log


@like_eager(whole=False, replays=2)
def test_what_the_items_of_an_object_array_change_is_read_afterwards(jit, lib):
    log = []

    class Item:
        def __add__(self, other):
            log.append("added")

    f = jit(lambda x: (len(x + 1), len(log)))
    for holds_objects in (False,) * 4 + (True,) * 2:
        yield f(np.array([Item()]) if holds_objects else lib.new())
        log.clear()


@like_eager("torch", whole=False, replays=2)
def test_result_may_turn_out_to_be_the_operand(jit, lib):
    @jit
    def f(x):
        x.contiguous().tag = 1
        return hasattr(x, "tag")

    for transposed in (True, True, True, False, False, True):
        yield f(lib.new(2, 3).T if transposed else lib.new(2, 3))


@like_eager("torch", replays=2)
def test_layers_are_built_inside_after_dynamo_has_run(jit, lib):
    lib.compile(lambda x: x + 1, backend="eager")(lib.new())
    layers = lib.nn.Sequential(lib.nn.Tanh(), lib.nn.ReLU())
    f = jit(lambda x: layers[:1](x))
    for _ in range(3):
        yield f(lib.new())


@like_eager(replays=6)
def test_ops_obey_warning_filters_and_error_states_that_are_set_inside(jit, lib):
    @jit
    def f(x, action):
        with warnings.catch_warnings():
            warnings.simplefilter(action)
            quiet = outcome(lambda: repr(np.log(x).dtype))
        with np.errstate(invalid="ignore"):
            quieter = np.sqrt(x)
        return type(quiet), quieter, np.arcsin(x)

    for action, sign in [("ignore", 1), ("ignore", -1), ("ignore", -1), ("error", 1), ("error", 1)] * 2 + [
        ("error", -1)
    ]:
        with warnings.catch_warnings(record=True) as log:
            warnings.simplefilter("always")
            before = list(warnings.filters)
            yield f(lib.of([2 * sign]), action), [str(one.message) for one in log], warnings.filters == before
        yield np.geterr()


@like_eager(whole=False, replays=2)
def test_warnings_are_collected_or_redirected_inside(jit, lib):
    @jit
    def f(x, shown):
        with warnings.catch_warnings(record=True) as log:
            warnings.simplefilter("always")
            np.log(x)
        with warnings.catch_warnings():
            warnings.filters.insert(0, ("always", None, Warning, None, 0))
            warnings.showwarning = lambda message, *_: shown.append(str(message))
            np.sqrt(x)
        return len(log)

    for sign in (1, 1, 1, 1, -1, 1, -1):
        shown, before = [], (warnings.showwarning, list(warnings.filters))
        yield f(lib.of([sign]), shown), shown, before == (warnings.showwarning, warnings.filters)


@like_eager(replays=2)
def test_method_with_an_lru_cache(jit, lib):
    class Table:
        @functools.lru_cache  # noqa: B019
        def gain(self, power):
            return 2**power

    table = Table()
    table.gain(3)
    f = jit(lambda x: x * table.gain(3))
    for _ in range(3):
        yield f(lib.new()), Table.gain.cache_info()


@on(*AUTOGRAD)
def test_backward_is_the_only_boundary_of_a_training_step(lib):
    step = legato.jit(networks.adam_step(lib.module, networks.mlp(lib.module)))
    for _ in range(6):
        step(lib.new(2, 32), lib.of([1, 2], "int64"))
    reasons = [boundary.reason for boundary in legato.explain(step).boundaries]
    assert len(reasons) == 1, reasons
    assert "backward" in reasons[0]
    assert legato.stats(step).replays >= 3


@like_eager("torch", whole=False, replays=2)
def test_operators_that_start_dynamo_run_in_cpython(jit, lib):
    f = jit(lambda x: lib.cond(x.sum() > 0, lambda a: a + 1, lambda a: a - 1, (x,)) * 2)
    for sign in (1, -1, 1, -1):
        yield f(abs(lib.new()) * sign)


@like_eager("numpy", whole=False, replays=2)
def test_print_options_hold_inside_their_block(jit, lib):
    @jit
    def f(x):
        with np.printoptions(precision=2):
            return x * 2, str(np.array([2.0]) / 3)

    for _ in range(4):
        yield f(lib.new())


@like_eager("numpy", whole=False, replays=2)
def test_an_op_gives_back_its_list(jit, lib):
    @jit
    def f(x):
        items = [1, 2]
        return x * 2, np.diff(items, n=0) is items

    for _ in range(4):
        yield f(lib.new())


@like_eager("numpy", whole=False, replays=2)
def test_an_array_is_resized_in_place(jit, lib):
    @jit
    def f(x):
        y = x * 2
        y.resize(40, refcheck=sys.version_info < (3, 14))
        return y + 1

    for _ in range(4):
        yield f(lib.new())


@like_eager("numpy", whole=False, replays=2)
def test_an_array_of_objects_shares_its_lists(jit, lib):
    @jit
    def f(x, ragged):
        inner = [2, 3]
        made = np.array(["a", inner], dtype=object)
        made.copy()[1][0] = 10
        inner.append(4)
        ragged[0].append(x)
        return x * 2, made[1] is inner, inner, len(ragged[0])

    for _ in range(4):
        yield f(lib.new(), np.array([[], "b"], dtype=object))
