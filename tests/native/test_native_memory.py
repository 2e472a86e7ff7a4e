"""Plans and memory that is not theirs: it may move, be shared with other threads, or not be dense at all."""

import pickle
import signal
import threading

import numpy as np
import pytest
from native_support import Framework, compare, programs
from scenarios import run_python

import legato


def in_threads(function, argument_lists):
    threads = [threading.Thread(target=function, args=arguments) for arguments in argument_lists]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_threads_with_disjoint_masks_lose_no_element(name):
    fw = Framework(name)
    compiled = legato.jit(fw.function("x[lib.tanh(lib.sin(place) * side) > 0] = 1.0; None", "x, place, side"))
    place = fw.random(1, 400_000)
    for _ in range(12):
        x = fw.tensor(np.zeros(400_000, "float32"))
        in_threads(compiled, [(x, place, fw.tensor(np.float32([side]))) for side in (1, -1)])
        assert x.min() == 1
    assert legato.stats(compiled).native_statements > 0


def test_threads_lose_no_update_of_a_small_array_beside_long_kernels():
    compiled = legato.jit(Framework("numpy").function("y = lib.tanh(x * 2 + 1); count += 1; y", "x, count"))
    x, count = np.ones(200_000), np.zeros(2)
    in_threads(lambda: [compiled(x, count) for _ in range(50)], [()] * 4)
    assert count.tolist() == [200, 200]
    assert legato.stats(compiled).native_statements > 0


def test_a_handler_may_give_the_weights_new_memory():
    torch = pytest.importorskip("torch")
    weights = [torch.randn(3000, 3000) / 55 for _ in range(3)]  # each is unmapped when it is freed

    def network(x):
        for weight in weights:
            x = (x @ weight).relu()
        return x

    def move(*_):
        for weight in weights:
            weight.data = weight.data.clone()

    compiled, x = legato.jit(network), torch.randn(64, 3000)
    wanted = compiled(x)
    compiled(x)
    assert legato.stats(compiled).native_statements == 6
    before = signal.signal(signal.SIGALRM, move)
    try:
        for seconds in (0.002, 0.02):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            torch.testing.assert_close(compiled(x), wanted, atol=1e-4, rtol=0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_paddles_sparse_gradients_are_not_taken_for_dense():
    paddle = pytest.importorskip("paddle")

    def train(jit):
        paddle.seed(0)
        table = paddle.nn.Embedding(10, 4, sparse=True)
        optimizer = paddle.optimizer.SGD(0.1, parameters=table.parameters())

        def step(ids):
            table(ids).sum().backward()
            optimizer.step()
            optimizer.clear_grad()

        step = jit(step)
        for first in range(4):
            step(paddle.to_tensor([first, 5]))
        return table.weight.tolist()

    assert train(legato.jit) == train(lambda step: step)
    assert legato.stats().replays > 0


@pytest.mark.parametrize("convert", ["to_sparse", "to_sparse_csr", "to_mkldnn"])
def test_torchs_other_layouts_are_not_taken_for_dense(convert):
    fw = Framework("torch")
    function = fw.function("(x * y + x * y).to_dense()", "x, y")
    compiled = compare(fw, function, [lambda: (fw.random(1, 4, 4), fw.random(2, 4, 4))] * 3)
    assert legato.stats(compiled).native_statements > 0
    for seed in range(3):
        x, y = (getattr(fw.random(seed + one, 4, 4), convert)() for one in (0, 5))
        assert fw.lib.equal(compiled(x, y), function(x, y))


def test_an_unpickled_array_gets_kernels():
    fw = Framework("numpy")
    makers = [lambda: (pickle.loads(pickle.dumps(fw.random(1, 100))),)] * 3
    assert legato.stats(compare(fw, fw.function("lib.tanh(x * 2 + 1) * 3", "x"), makers)).native_statements == 8


def test_a_region_is_cut_where_it_would_hold_more_than_eager():
    def step(state):
        for key in state:
            state[key] = state[key] * 0.5 + 1

    compiled, state = legato.jit(step), {key: np.zeros(2_000_000) for key in range(12)}
    for _ in range(6):
        compiled(state)
    assert all((array == 1.96875).all() for array in state.values())
    assert legato.stats(compiled).native_statements > 0
    assert len(programs(compiled)) > 1


MEASURES = """
import threading, numpy as np, legato
def megabytes(key):
    return next(int(line.split()[1]) >> 10 for line in open("/proc/self/status") if line.startswith(key))
"""


def test_workers_do_not_each_keep_the_memory_of_their_largest_call():
    run = run_python(f"""{MEASURES}
def work(x):
    y = x[:, None] * x
    return (y - y.max(0)).min() + (y - y.min(1)).max()
work = legato.jit(work, dynamic=True)
for size in (40, 41, 42):
    work(np.ones(size))
before, turn, served, end = megabytes("VmRSS"), threading.Lock(), threading.Barrier(7), threading.Event()
def serve():
    with turn:
        work(np.ones(3400))  # 88 MB
    served.wait()
    end.wait()
for _ in range(6):
    threading.Thread(target=serve).start()
served.wait()
print(megabytes("VmRSS") - before, legato.stats(work).native_statements)
legato.reset()
print(megabytes("VmRSS") - before)
end.set()
""")
    kept, native, after_reset = map(int, run.stdout.split())
    assert native > 0 and kept < 160 and after_reset < 30, run.stderr


def test_a_chain_in_place_needs_no_copy_of_its_operand():
    run = run_python(f"""{MEASURES}
@legato.jit
def step(u):
    np.multiply(u, 0.5, out=u)
    np.add(u, 1, out=u)
    np.sqrt(u, out=u)
u = np.ones(25_000_000)
before = megabytes("VmHWM")
for _ in range(3):
    step(u)
print(megabytes("VmHWM") - before, legato.stats(step).replays)
""")
    extra, replays = map(int, run.stdout.split())
    assert replays == 2 and extra < 100, run.stderr


@pytest.mark.parametrize("is_imported_late", [False, True])
def test_a_forked_worker_does_not_hang(is_imported_late):
    """In the parent either Legato or PyTorch has started the OpenMP team, and in the child the other one works."""
    pytest.importorskip("torch")
    run = run_python(f"""
import os, signal, torch
torch.set_num_threads(2)
def compiled():
    import legato
    @legato.jit
    def chain(x):
        for _ in range(20):
            x = x * 0.5 + x * x * 0.25
        return x
    for _ in range(4):
        chain(torch.full((30_000,), 0.5))  # which PyTorch leaves to one thread
    return legato.stats(chain).native_statements > 0
def eager():
    return bool((torch.ones(1 << 20) * 2)[0])
first, second = (eager, compiled) if {is_imported_late} else (compiled, eager)
print(first(), flush=True)
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(0 if second() else 1)
print(os.waitpid(child, 0)[1])
""")
    assert run.stdout.split() == ["True", "0"], run.stderr
