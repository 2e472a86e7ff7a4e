"""Programs that must give eager's results on a device. Each yields its values, which are compared when it has ended."""

import copy
import gc
import threading
import warnings
import weakref

import torch
from torch import nn

from legato.backends.cuda_graphs import cuda

CASES = {}
TURNS = range(6)


def case(launches=2, backward=0, tolerance=1e-4):
    """Under `cuda-graphs`, graphs must be launched so often, and their backward graphs too."""

    def register(function):
        CASES[function.__name__] = function, launches, backward, tolerance
        return function

    return register


def network(device, *middle):
    return nn.Sequential(nn.Linear(8, 16), *middle, nn.Tanh(), nn.Linear(16, 4)).to(device)


def gradients(model):
    return [None if one.grad is None else one.grad.clone() for one in model.parameters()]


def outcome(action):
    try:
        return action()
    except (RuntimeError, IndexError) as error:
        return type(error).__name__


@case()
def results_are_fresh_tensors(jit, new, device):
    model = jit(network(device))
    with torch.no_grad():
        results = [model(new(2, 8)) for _ in TURNS]
        results[-2].add_(1)
    yield results, len({one.data_ptr() for one in results})


@case(launches=5)
def weights_change_in_place_and_are_replaced(jit, new, device):
    model = jit(network(device))
    with torch.no_grad():
        for turn in range(10):
            model[0].weight.data.mul_(0.9)
            if turn == 5:
                model[2].weight.data = new(4, 16)
            if turn == 7:
                model[0].bias = nn.Parameter(new(16))
            yield model(new(2, 8))


@case(launches=8)
def instances_have_their_own_weights(jit, new, device):
    first = jit(network(device))
    models = [first, jit(network(device)), copy.deepcopy(first)]
    with torch.inference_mode():
        yield [model(new(2, 8)) for _ in TURNS for model in models]


@case(launches=4)
def sizes_and_strides_change(jit, new, device):
    f = jit(lambda x: (x * 2).sum(0) / x.shape[0] + x.mean(0))
    for _ in TURNS:
        yield f(new(3, 4)), f(new(5, 4)), f(new(4, 3).t()), f(new(1, 4).expand(3, 4)), f(new(3, 9)[:, 1::2])


@case()
def numbers_that_change_are_not_frozen(jit, new, device):
    f = jit(lambda x, scale, shift: (x.sin().cos() * scale).tanh().exp().roll(shift) + 1)
    for turn in range(12):
        yield f(new(5), 0.5 + turn, turn % 2)


@case()
def a_scalar_on_the_host_is_not_frozen(jit, new, device):
    f, scale = jit(lambda x, scale: (x.sin().cos() * scale).tanh().exp()), torch.tensor(1.0)
    for _ in range(8):
        yield f(new(5), scale.add_(1))


@case()
def results_share_memory_as_in_eager(jit, new, device):
    @jit
    def f(x):
        y = (x + 1).relu_()
        return y, y[0], y.t(), x[1], x

    for _ in TURNS:
        x = new(3, 4)
        y, row, flipped, second, same = f(x)
        row.zero_(), second.add_(1)
        yield y, flipped, x, same is x


@case(launches=10)
def a_cache_is_written_in_place(jit, new, device):
    @jit
    def step(cache, position, x):
        cache.index_copy_(0, position, x.tanh())
        position.add_(1)
        return (cache @ x[0]).softmax(0)

    for _ in range(2):
        cache, position = torch.zeros(300, 1024, device=device), torch.zeros(1, dtype=torch.long, device=device)
        yield [step(cache, position, new(1, 1024) / 8) for _ in range(8)], cache, position, cache._version > 0


@case()
def a_new_argument_is_written_on_each_call(jit, new, device):
    f = jit(lambda x, y: x.mul_(2).add_(y).sum() + y)
    pairs = [(new(4), new(4)) for _ in range(8)]
    yield [f(*pair) for pair in pairs], pairs
    x = new(5)
    yield f(x[:4], x[:4]), x


@case()
def a_write_spoils_what_another_graph_has_saved(jit, new, device):
    f, weight, x = jit(lambda x: x.mul_(0.5).add_(1).sum()), new(3).requires_grad_(), new(3)
    for _ in TURNS:
        loss = (weight * x).sum()
        yield f(x), outcome(loss.backward)


@case()
def ops_that_the_host_waits_for(jit, new, device):
    @jit
    def f(x):
        y = x.sin() * 2
        picked = y[y > 0].sum() + y[[0, 2]].sum() + torch.tensor([1.0, 2.0], device=x.device).sum()
        return (y.cos() + picked).exp() + torch.linalg.inv(torch.diag(y.abs() + 1)).sum(), y.cpu()

    yield [f(new(6)) for _ in range(12)]


@case()
def branches_on_data_and_side_effects(jit, new, device):
    log = []

    @jit
    def f(x):
        y = x.tanh() * 2 + 1
        log.append(y.sum())
        return y.exp() / 2 if y.mean() > 1 else y.cos() * 3

    yield [f(new(4)) for _ in range(12)], log


@case()
def wrong_sizes_raise_and_spoil_nothing(jit, new, device):
    f = jit(lambda x, y: (x.sin() @ y).relu())
    for rows in (3, 3, 3, 3, 4, 4, 4, 3):
        yield outcome(lambda rows=rows: f(new(2, 3), new(rows, 2)))


@case()
def random_draws_are_eagers(jit, new, device):
    own = torch.Generator(device).manual_seed(3)
    f = jit(lambda x: nn.functional.dropout(x + torch.randn_like(x), 0.5) + torch.rand(4, generator=own, device=device))
    for turn in range(10):
        if turn == 8:
            torch.manual_seed(5)
        yield f(new(4)), torch.rand(2, device=device)


@case(launches=4, backward=4, tolerance=1e-3)
def training_with_dropout_and_batch_norm(jit, new, device):
    model = jit(network(device, nn.BatchNorm1d(16), nn.Dropout(0.3)))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for _ in range(8):
        optimizer.zero_grad()
        loss = model(new(6, 8)).square().mean()
        loss.backward()
        optimizer.step()
        yield loss
    yield list(model.state_dict().values())


@case(launches=4, backward=4, tolerance=1e-3)
def a_whole_training_step(jit, new, device):
    model = network(device)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)

    @jit
    def step(x, target):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), target)
        loss.backward()
        optimizer.step()
        return loss.detach()

    yield [step(new(4, 8), torch.arange(4, device=device)) for _ in range(10)], list(model.parameters())


@case(backward=2, tolerance=1e-3)
def a_transformer_layer_accumulates_gradients(jit, new, device):
    model = jit(nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True).to(device))
    for _ in TURNS:
        (model(new(2, 5, 16)) * new(2, 5, 16)).sum().backward()
        yield gradients(model)


@case(launches=8, backward=8)
def several_forward_passes_before_one_backward_pass(jit, new, device):
    cell = jit(nn.Sequential(nn.Linear(4, 4), nn.Tanh()).to(device))
    for _ in range(4):
        start = state = new(2, 4).requires_grad_()
        for _ in range(7):
            state = cell(state)
        state.sum().backward()
        yield start.grad, gradients(cell)


@case(backward=4)
def a_retained_graph(jit, new, device):
    model = jit(network(device))
    for _ in TURNS:
        result = model(new(2, 8))
        result.sum().backward(retain_graph=True)
        model(new(2, 8))
        result.square().sum().backward()
        yield gradients(model), outcome(result.sum().backward)


@case()
def second_derivatives_see_the_same_dropout(jit, new, device):
    model = jit(network(device, nn.Dropout(0.5)))
    for _ in TURNS:
        x = new(3, 8).requires_grad_()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        slope.square().sum().backward()
        yield slope, x.grad, torch.rand(2, device=device)


@case()
def results_are_differentiated_one_by_one(jit, new, device):
    f = jit(lambda x, y: (x.sin() * 2, y.cos() * 3))
    for _ in TURNS:
        x, y = new(3).requires_grad_(), new(3).requires_grad_()
        first, second = f(x, y)
        first.sum().backward()
        yield x.grad, y.grad
        second.sum().backward()
        yield y.grad


@case(backward=2)
def an_overwritten_tensor_raises_only_where_eager_does(jit, new, device):
    model = jit(network(device))
    for turn in range(10):
        result = model(new(2, 8))
        with torch.no_grad():
            (model[2].weight if turn % 2 else model[2].bias).mul_(0.9)
        yield outcome(result.sum().backward)


@case(launches=4, tolerance=3e-2)
def autocast_sees_changed_weights(jit, new, device):
    model = jit(network(device))
    for turn in range(12):
        model[0].weight.data.mul_(-1)
        with torch.autocast(device, torch.bfloat16, enabled=turn % 3 > 0):
            results = model(new(2, 8)), model(new(2, 8))
        sum(results).float().sum().backward()
        yield results
    yield model[2].bias.grad


@case()
def nothing_is_kept_alive(jit, new, device):
    model = jit(network(device))
    for _ in TURNS:
        x = new(2, 8)
        model(x).sum().backward()
    watched = [weakref.ref(x), weakref.ref(model[0].weight), weakref.ref(model[0].weight.untyped_storage())]
    del model, x
    gc.collect()
    yield [one() is None for one in watched]


@case()
def threads_share_a_function(jit, new, device):
    f = jit(lambda x: (x.sin() * 2).cumsum(0))
    inputs, results = [[new(16) for _ in range(20)] for _ in range(3)], {}
    yield [f(x) for x in inputs[0]]

    def work(number):
        results[number] = [f(x) for x in inputs[number]]

    threads = [threading.Thread(target=work, args=[number]) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    yield [results[number] for number in range(3)]


@case(backward=2, tolerance=1e-3)
def a_recurrent_layer_keeps_its_dropout(jit, new, device):
    recurrent, head = nn.LSTM(8, 8, 2, dropout=0.5).to(device), jit(network(device, nn.Dropout(0.5)))
    for _ in TURNS:
        result = head(recurrent(new(3, 2, 8))[0])
        result.sum().backward()
        yield result


CUDA_ONLY = {"another_stream", "inside_the_users_own_graph", "precision_settings_change", "after_a_refused_capture"}


@case()
def another_stream(jit, new, device):
    f, stream = jit(lambda x: (x.sin() * 2).cumsum(0)), torch.cuda.Stream()
    for _ in TURNS:
        x = new(1000)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            aside = f(x)
        yield aside, f(x + 1)
        torch.cuda.synchronize()


@case()
def inside_the_users_own_graph(jit, new, device):
    f, x, graph = jit(lambda x: (x.sin() * 2).cos()), new(8), torch.cuda.CUDAGraph()
    yield [f(x) for _ in TURNS]
    with torch.cuda.graph(graph):
        result = f(x)
    x.copy_(new(8))
    graph.replay()
    yield result


@case(tolerance=1e-5)
def precision_settings_change(jit, new, device):
    f = jit(lambda x: (x @ x.t() / 16).tanh())
    for precision in ("high", "highest"):
        torch.set_float32_matmul_precision(precision)
        yield [f(new(256, 256)) for _ in TURNS]


@case()
def after_a_refused_capture(jit, new, device):
    """It is the last, since it would spoil the others if it failed."""
    f, x = jit(lambda x: nn.functional.dropout(x.sin() * 2)), new(8)

    def refused():
        with warnings.catch_warnings(action="ignore"), cuda.aside(x.device), cuda.capturing(None):
            x.sum().item()

    yield outcome(refused), torch.rand(2, device=device)
    torch.cuda.empty_cache()
    yield [f(new(8)) for _ in TURNS]
