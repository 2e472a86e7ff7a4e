"""Makes the installed framework look like another release, and checks Legato on it. Its argument is torch or paddle.

It has no exchange API, as the old releases have not. It is also later than any that is known, with one op that has
another signature, one that computes something else, and one with another slope at its kink.
"""

import importlib
import sys
import threading
import warnings

import numpy as np
from scenarios import Library

import legato
from legato._core import memory
from legato.backends.native import layers

lib = Library(sys.argv[1])
lib.Tensor.__dlpack_c_exchange_api__ = None
lib.module.__version__ = "99.0.0"
rules = importlib.import_module(f"legato.backends.native.{lib.name}")
warnings.filterwarnings("error", "Legato")


def compiled_like_eager(function, *sizes):
    compiled = legato.jit(function, fullgraph=True)
    for _ in range(5):
        x = lib.new(*sizes)
        got, wanted = compiled(x), function(x)
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-5)
    assert legato.stats(compiled).replays > 0
    return compiled


def check_kernels():
    assert legato.stats(compiled_like_eager(lambda x: lib.tanh(x.T[1:] * 2) + 1, 3, 4)).native_statements


def check_views():
    x = lib.new(2, 3, 1, 4)
    for one in (x, x[1], x[:, 1:], x[0, :, 0].T, x.sum(), x > 0, lib.of([1, 2], "int64"), lib.new(*[2] * 7)):
        strides = list(one.stride() if lib.name == "torch" else one.strides)
        assert memory.view(one) == (one.data_ptr(), list(one.shape), strides, 8 * one.element_size())


def check_tensors_without_plain_memory():
    freed = lib.new(2, 2).clone()
    if lib.name == "torch":
        freed.untyped_storage().resize_(0)
        others = [lib.eye(2).to_sparse(), lib.empty(2, device="meta"), lib.nested.nested_tensor([lib.ones(2)])]
        lib.vmap(lambda row: others.append(row) or row)(lib.eye(2))
    else:
        freed._clear_data()
        others = [lib.eye(2).to_sparse_coo(2), lib.Tensor()]
    assert [memory.view(one) for one in (freed, *others)] == [None] * (1 + len(others))


def check_other_signature():
    read = rules.SIGNATURES.read
    rules.SIGNATURES.read = lambda name: ["erf(Tensor x, bool approximate = true)"] if name == "erf" else read(name)
    compiled = compiled_like_eager(lambda x: lib.erf(x * 2 + 1) * 3 + x, 5)
    assert "a signature that its rule does not know" in refusals(compiled)
    assert 0 < legato.stats(compiled).native_statements < legato.stats(compiled).statements


def check_other_result():
    compiled = compiled_like_eager(lambda x: lib.sin(x) * 2 + 1, 5)
    assert "its ops gave another result" in refusals(compiled)
    assert legato.stats(compiled).native_statements == 0


def check_other_slope():
    """Only the last call meets the kink, so that no comparison of an earlier one could have told."""

    def gradient(function, x):
        x = lib.of(x, grad=True)
        function(x).backward()
        return x.grad.tolist()

    def distance(x):
        return (lib.abs(x * 2) * 3).sum()

    compiled = legato.jit(distance, fullgraph=True)
    for x in ([1, -2], [3, 4], [-5, 6], [7, -8], [0, 1]):
        assert gradient(compiled, x) == gradient(distance, x)
    assert legato.stats(compiled).replays > 0
    assert "its backward passes may differ" in refusals(compiled)
    with lib.no_grad():
        assert legato.stats(compiled_like_eager(distance, 2)).native_statements


def check_beside_a_thread():
    """Inputs are held while a large region runs, and one that writes is not tried out."""
    done = threading.Event()
    threading.Thread(target=done.wait, daemon=True).start()
    assert legato.stats(compiled_like_eager(lambda x: lib.exp(x) * x + 1, 600, 600)).native_statements
    total, step = lib.zeros([3]), legato.jit(lambda total, x: total.add_(x * 2 + 1))
    for _ in range(5):
        step(total, lib.ones([3]))
    assert total.tolist() == [15] * 3
    assert "while other threads run" in refusals(step)
    done.set()


def refusals(compiled):
    return str(legato.explain(compiled).segments)


for op in rules.TABLE.rules:
    if op.__name__ == "sin":
        rules.TABLE.rules[op] = next(rule for other, rule in rules.TABLE.rules.items() if other.__name__ == "cos")
    if op.__name__ == "abs":
        rules.TABLE.rules[op] = lambda b, x: layers.leaky_relu(b, x, -1.0)
check_kernels()
check_views()
check_tensors_without_plain_memory()
check_other_signature()
check_other_result()
check_other_slope()
check_beside_a_thread()
