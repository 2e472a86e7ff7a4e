"""`legato.compat.compile` in the place of `torch.compile`."""

import copy
import gc
import inspect
import io
import pickle
import weakref

import pytest

import legato
from legato.compat import compile

torch = pytest.importorskip("torch")
pytest.importorskip("torch.utils.checkpoint")


@pytest.fixture(autouse=True)
def validation(monkeypatch):
    """`compile` switches it off for the process."""
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)


@pytest.fixture
def installed():
    legato.compat.install()
    yield
    legato.compat.uninstall()


marked = legato.disable(abs)


def net():
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))


def assert_replays(compiled, eager):
    before = legato.stats(compiled).replays
    with torch.no_grad():
        for _ in range(3):
            x = torch.randn(2, 4)
            torch.testing.assert_close(compiled(x), eager(x))
    assert legato.stats(compiled).replays >= before + 2


def test_it_takes_every_argument_of_torch_compile():
    assert inspect.signature(compile).parameters.keys() >= inspect.signature(torch.compile).parameters.keys()


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"mode": "max-autotune", "fullgraph": True, "dynamic": True},
        {"options": {"epilogue_fusion": True}, "name": "net", "recompile_limit": 4, "isolate_recompiles": True},
        {"backend": "eager", "mode": "default"},
    ],
)
def test_module_and_function(arguments):
    eager = net()
    assert_replays(compile(copy.deepcopy(eager), **arguments), eager)
    assert_replays(compile(**arguments)(lambda x: eager(x) + 1), lambda x: eager(x) + 1)


def test_a_back_end_of_the_users_gets_the_graph():
    graphs, eager = [], net()
    assert_replays(compile(copy.deepcopy(eager), backend=lambda graph, _: graphs.append(graph) or graph), eager)
    assert len(graphs) == 1


def test_fullgraph_and_wrong_arguments():
    with pytest.raises(legato.CaptureError, match="item"):
        compile(lambda x: x.sum().item(), fullgraph=True)(torch.ones(2))
    with pytest.raises(RuntimeError, match="either mode or options"):
        compile(net(), mode="default", options={})


def test_disable(monkeypatch):
    assert compile(net, disable=True) is net
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    assert compile(net) is net


def test_class_decorator():
    @compile
    class Scaled(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) * 2

    layer = Scaled(4, 2)
    assert isinstance(layer, Scaled)
    assert_replays(layer, lambda x: (x @ layer.weight.T + layer.bias) * 2)


def through_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one)), lambda one: through_file(one, weights_only=False)],
)
def test_a_copy_is_compiled_and_has_its_own_weights(clone):
    compiled, plain = compile(net()), net()
    compiled(torch.randn(2, 4))
    twin = clone(compiled)
    twin._orig_mod.load_state_dict(plain.state_dict())
    assert_replays(twin, plain)
    assert not torch.equal(compiled[0].weight, plain[0].weight)


def test_state_dict_keeps_its_keys():
    compiled, plain = compile(net()), net()
    plain.load_state_dict(through_file(compiled.state_dict()))
    assert_replays(compiled, plain)


def test_the_module_stays_plain_and_shares_all_its_attributes():
    model = net()
    before = set(vars(model))
    compiled = compile(model)
    assert_replays(compiled, model)
    assert compiled._orig_mod is model is compile(compiled)._orig_mod
    assert set(vars(model)) == before and b"legato" not in pickle.dumps(model)
    assert isinstance(compiled, torch.nn.Sequential) and repr(compiled) == repr(model)
    assert compiled.eval() is compiled and not model.training
    compiled.note, model[0] = "shared", torch.nn.Linear(4, 8)
    assert (model.note, compiled[0], len(compiled), type(compiled[:2])) == ("shared", model[0], 3, type(model))
    del compiled.note
    assert not hasattr(model, "note")
    assert_replays(compiled, model)


def test_module_compile_leaves_the_module_savable(installed):
    model = net()
    model.compile()
    saved = pickle.dumps(model)
    assert b"legato" not in saved
    assert_replays(model, pickle.loads(saved))
    legato.unjit(model)(torch.ones(2, 4))
    assert legato.stats().calls == 3


def test_the_class_is_not_disturbed_and_its_methods_reach_the_compiled_forward():
    events = []

    class Model(torch.nn.Linear):
        def __init_subclass__(cls):
            events.append("subclass")

        def __del__(self):
            events.append("finalized")

        def predict(self, x):
            return self(x) + self.forward(x)

    model = Model(4, 2)
    compiled = compile(model)
    for x in torch.randn(2, 4):
        torch.testing.assert_close(compiled.predict(x), model(x) * 2)
    assert legato.stats(compiled).replays == 3
    other = type(compiled)(4, 2)
    assert type(other) is Model
    assert inspect.signature(compiled.forward) == inspect.signature(model.forward)
    del compiled
    assert events == []
    gc.disable()
    try:
        alive = weakref.ref(model)
        del model
        assert alive() is None
    finally:
        gc.enable()


def test_a_forward_that_is_replaced_later():
    model = net()
    compiled, original = compile(model), model.forward
    model.forward = lambda x: original(x) + 1
    assert_replays(compiled, model)
    inner, x = compiled.forward, torch.randn(2, 4)
    compiled.forward = lambda x: inner(x) * 2
    torch.testing.assert_close(compiled(x), model(x) * 2)


def test_another_module_can_be_put_behind_it():
    compiled, other = compile(net()), torch.nn.Linear(4, 1)
    compiled._orig_mod = other
    assert compiled.state_dict().keys() == {"weight", "bias"}
    assert_replays(compiled, other)


def test_a_class_that_changes_later():
    lazy = torch.nn.LazyLinear(2)
    compiled = compile(lazy)
    compiled(torch.ones(2, 4))
    torch.nn.utils.parametrize.register_parametrization(compiled, "weight", torch.nn.Tanh())
    assert isinstance(compiled, torch.nn.Linear) and torch.equal(compiled.weight, lazy.weight)
    assert_replays(compiled, lazy)


def test_each_hook_gets_the_object_that_it_was_registered_with():
    model, seen = net(), []
    compiled = compile(model)
    model.register_forward_pre_hook(lambda module, args: seen.append(module) or args[0] * 2)
    compiled.register_forward_hook(lambda module, args, keywords, y: seen.append(module) or -y, with_kwargs=True)
    model.register_full_backward_hook(lambda module, *_: seen.append(module))
    for x in torch.randn(3, 2, 4, requires_grad=True):
        torch.testing.assert_close(y := compiled(x), -model.forward(x * 2))
        y.sum().backward()
    assert seen == [model, compiled, model] * 3
    assert legato.stats(compiled).replays == 2


def test_replicas_use_their_own_weights():
    compiled, other = compile(torch.nn.Linear(4, 2)), torch.nn.Linear(4, 2)
    replica = compiled._replicate_for_data_parallel()
    replica.weight, replica.bias = other.weight, other.bias
    assert_replays(replica, other)


def test_inside_a_compiled_step_it_is_captured_whole():
    model = net()
    compiled = compile(model)

    def step(x):
        return compiled(x) * isinstance(compiled, torch.nn.Sequential) + sum(p.sum() for p in compiled.parameters())

    assert_replays(compile(step, fullgraph=True), step)


def test_jit_and_unjit_change_only_the_result():
    model = net()
    compiled = legato.jit(compile(model), backend="replay")
    assert_replays(compiled, model)
    assert copy.deepcopy(compiled).forward._options.backend == "replay"
    assert legato.unjit(compiled).forward == model.forward
    assert b"legato" not in pickle.dumps(model)


class Versioned(torch.nn.Linear):
    _version = 7

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        self.loaded_version = metadata.get("version")
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def nested(outer, inner):
    return outer(torch.nn.Sequential(inner(torch.nn.Sequential(Versioned(4, 2))), torch.nn.Linear(2, 2)))


def same(module):
    return module


def theirs(module):
    return torch.compile(module, backend="eager")


@pytest.mark.parametrize("ours", [compile, legato.jit, lambda module: pickle.loads(pickle.dumps(legato.jit(module)))])
def test_checkpoints_load_with_either_spelling(ours):
    for wraps in [(same, same), (theirs, same), (same, theirs), (theirs, theirs)]:
        saved = nested(*wraps)
        state = saved.state_dict()
        keys = list(state)
        targets = [nested(ours, same), nested(ours, ours), nested(ours, theirs)]
        for target in targets + [nested(same, ours)] * (wraps[0] is same):
            assert target.load_state_dict(state) == ([], [])
            assert all(map(torch.equal, target.parameters(), saved.parameters()))
        assert list(state) == keys
        assert targets[0][0][0].loaded_version == 7


@pytest.mark.parametrize("ours", [compile, legato.jit])
def test_wrong_keys_are_still_reported(ours):
    state = {"_orig_mod.weight": torch.ones(2, 4), "weight": torch.ones(2, 4), "_orig_mod.gain": torch.ones(1)}
    missing, unexpected = ours(torch.nn.Linear(4, 2)).load_state_dict(state, strict=False)
    assert (missing, sorted(unexpected)) == (["bias"], ["_orig_mod.weight", "gain"])


def test_unjit_leaves_nothing_behind():
    assert b"legato" not in pickle.dumps(legato.unjit(legato.jit(net())))


def test_distributions_do_not_validate_as_under_torch_compile():
    def surprise(x):
        return torch.distributions.Bernoulli(logits=x).log_prob(x.sigmoid())

    assert_replays(compile(surprise, fullgraph=True), surprise)


def test_a_scheduler_keeps_a_compiled_step_compiled():
    def train(jit):
        torch.manual_seed(0)
        model = net()
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        optimizer.step = step = jit(optimizer.step)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3)
        for x in torch.randn(8, 2, 4):
            model(x).sum().backward()
            optimizer.step(), scheduler.step()
        return step, list(model.parameters())

    step, weights = train(legato.jit)
    torch.testing.assert_close(weights, train(same)[1])
    assert legato.stats(step).calls == 8 and legato.stats(step).replays >= 3


def test_install():
    originals = torch.compile, torch.nn.Module.compile
    eager = net()
    models = [copy.deepcopy(eager) for _ in range(3)]
    legato.compat.install(allow_boundaries=True)
    try:
        models[:2] = torch.compile(models[0]), torch.compiler.compile(models[1])
        models[2].compile(mode="reduce-overhead")
        assert torch.compile(lambda x: x.sum().item(), fullgraph=True)(torch.ones(2)) == 2
    finally:
        legato.compat.uninstall()
    assert (torch.compile, torch.nn.Module.compile) == originals
    for model in models:
        assert_replays(model, eager)


def test_a_default_back_end_stands_in_for_inductor():
    eager = net()
    legato.compat.install(default_backend="native")
    try:
        model = torch.compile(copy.deepcopy(eager), backend="inductor", mode="default")
    finally:
        legato.compat.uninstall()
    assert_replays(model, eager)
    assert legato.stats(model).native_statements > 0


class Doubling(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: x * 2)


def asserting(x):
    assert (
        x.sum().item() < 1000
    ), "too large"  # fmt: skip
    return x + 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.sum().item(),
        lambda x: Doubling.apply(x.clone().requires_grad_()),
        lambda x: torch.utils.checkpoint.checkpoint(torch.sin, x.clone().requires_grad_(), use_reentrant=False),
        torch.vmap(lambda x: x.sin().sum()),
        asserting,
    ],
)
def test_installed_fullgraph_accepts_what_pytorch_does(function, installed):
    compiled = torch.compile(function, fullgraph=True)
    for x in torch.randn(3, 2, 4):
        torch.testing.assert_close(compiled(x), function(x))
    assert legato.stats(compiled).boundaries > 0


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x + 1 if x.sum() > 0 else x, "branch"),
        (lambda x: print(end="") or x + 1, "print"),
        (lambda x: legato.graph_break() or x + 1, "graph_break"),
        (lambda x: marked(x + 1), "marked"),
    ],
)
def test_installed_fullgraph_refuses_what_pytorch_does(function, reason, installed):
    compiled = torch.compile(function, fullgraph=True)
    for _ in range(2):
        with pytest.raises(legato.CaptureError, match=reason):
            compiled(torch.ones(2))


def test_inside_a_transformers_pipeline():
    transformers = pytest.importorskip("transformers")
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] good bad film very".split()
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    eager = transformers.BertForSequenceClassification(
        transformers.BertConfig(vocab_size=9, initializer_range=0.5, **sizes)
    )
    compiled = compile(copy.deepcopy(eager))
    texts = ["good film", "bad film", "very good", "very bad film", "very very good film", "film very bad"]
    expected, actual = (
        transformers.pipeline("text-classification", model.eval(), tokenizer=tokenizer)(texts)
        for model in (eager, compiled)
    )
    assert [one["label"] for one in actual] == [one["label"] for one in expected]
    assert [one["score"] for one in actual] == pytest.approx([one["score"] for one in expected], abs=1e-4)
    assert legato.stats(compiled).replays >= 3
