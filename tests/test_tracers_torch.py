"""PyTorch's own compiler, tracers and exporters, on what Legato has compiled or marked."""

import pytest

import legato
from legato.compat import compile

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def flat(x):
    return torch.tanh(x).reshape(x.size(0), -1)


COMPILED = legato.jit(flat, fullgraph=True)
MARKED = legato.leaf(legato.capture_control_flow(flat))
DISABLED = legato.disable(flat)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)

    def forward(self, x):
        return flat(self.linear(x))


class Decorated(Net):
    @legato.jit(fullgraph=True)
    def forward(self, x):
        return flat(self.linear(x))


class Calling(Net):
    @legato.disable
    def forward(self, x):
        return COMPILED(self.linear(x)) + MARKED(x).sum() + DISABLED(x).sum()


def dynamo(model, x):
    graphs = []
    torch._dynamo.reset()
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    compiled(x), compiled(x)
    assert len(graphs) == 1
    return compiled


def mapped(model, x):
    weights = dict(model.named_parameters())
    return torch.func.vmap(lambda row: torch.func.functional_call(model, weights, row[None])[0])


ROWS = [{0: torch.export.Dim.DYNAMIC}]
TOOLS = {
    "strict export": lambda model, x: torch.export.export(model, (x,), dynamic_shapes=ROWS, strict=True).module(),
    "export": lambda model, x: torch.export.export(model, (x,), dynamic_shapes=ROWS, strict=False).module(),
    "fx": lambda model, x: torch.fx.symbolic_trace(model),
    "trace": torch.jit.trace,
    "script": lambda model, x: torch.jit.script(model),
    "dynamo": dynamo,
    "vmap": mapped,
}


@pytest.fixture(autouse=True)
def validation(monkeypatch):
    """Both compilers switch it off for the process."""
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)


@pytest.mark.parametrize("tool", TOOLS)
def test_the_result_serves_other_sizes_and_the_model_still_replays(tool):
    inside = torch.nn.Sequential(legato.jit(Net(), fullgraph=True), torch.nn.Tanh())
    for model in (legato.jit(Net(), fullgraph=True), compile(Net(), fullgraph=True), inside, Decorated(), Calling()):
        with torch.no_grad():
            for x in torch.randn(3, 2, 4):
                model(x)
            result, y = TOOLS[tool](model, x), torch.randn(5, 4)
            if not (tool == "vmap" and isinstance(model, Calling)):  # which sums over the rows
                torch.testing.assert_close(result(y), model(y))
            before = legato.stats().replays
            model(x)
        assert legato.stats().replays == before + 1
    assert legato.stats().boundaries == 0


def test_dynamo_goes_on_in_a_compiled_function_after_a_graph_break():
    @legato.jit
    def inner(x):
        legato.mark_dynamic(x, 0)
        legato.graph_break()
        return x + 1 if x.sum() > 0 else x - 1

    graphs = []
    outer = torch.compile(lambda x: inner(x * 2) * 3, backend=lambda graph, _: graphs.append(graph) or graph)
    for sign in (1, -1, 1):
        assert outer(torch.full([2], sign)).tolist() == [sign * 9] * 2
    assert all("legato/src" not in (node.stack_trace or "") for graph in graphs for node in graph.graph.nodes)
    assert legato.stats(inner).calls == 0


def test_a_decorator_around_a_compiled_function_is_not_skipped():
    outer = torch.compile(lambda x, inner: inner(x), backend="eager", fullgraph=True)
    assert not outer(torch.ones(2, 4, requires_grad=True), torch.no_grad()(COMPILED)).requires_grad
