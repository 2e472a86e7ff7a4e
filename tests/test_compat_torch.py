"""`legato.compat.compile` in the place of `torch.compile`."""

import copy
import inspect
import io
import pickle

import pytest

import legato
from legato.compat import compile

torch = pytest.importorskip("torch")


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


def test_unwrapping_ends_at_the_module():
    compiled = compile(net())
    original = compiled._orig_mod
    assert isinstance(original, torch.nn.Sequential) and not hasattr(original, "_orig_mod")
    original.eval()
    assert not compiled.training
    assert original[0] is compiled[0] and len(original) == 3
    assert compile(original) is compiled
    assert_replays(compiled, pickle.loads(pickle.dumps(original)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_module_can_still_be_scripted_and_exported():
    model = net()
    compile(model)(torch.ones(2, 4))
    assert_replays(model, torch.jit.script(model))
    assert_replays(model, torch.export.export(model, (torch.ones(2, 4),)).module())


def test_install():
    originals = torch.compile, torch.nn.Module.compile
    eager = net()
    models = [copy.deepcopy(eager) for _ in range(3)]
    legato.compat.install(allow_boundaries=True)
    try:
        torch.compile(models[0]), torch.compiler.compile(models[1]), models[2].compile(mode="reduce-overhead")
        assert torch.compile(lambda x: x.sum().item(), fullgraph=True)(torch.ones(2)) == 2
    finally:
        legato.compat.uninstall()
    assert (torch.compile, torch.nn.Module.compile) == originals
    for model in models:
        assert_replays(model, eager)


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
