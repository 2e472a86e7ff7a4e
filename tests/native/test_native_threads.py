"""Kernels among threads, forks and the end of the process."""

import threading

import numpy as np
import pytest
from scenarios import run_python

import legato


def test_threads_share_a_region_while_it_is_planned_and_reset():
    def function(x):
        x *= 2
        return (np.tanh(x) + x).sum(axis=1)

    compiled, errors, native = legato.jit(function, dynamic=True), [], []

    def work(seed):
        for rows in range(200, 230):
            x = np.random.default_rng(seed).standard_normal((rows, 300))
            y = x.copy()
            errors.append(max(abs(compiled(x) - function(y)).max(), abs(x - y).max()))
            if seed == 0 and rows % 6 == 5:
                native.append(legato.stats(compiled).native_statements)
                legato.reset()

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 180 and max(errors) < 1e-11
    assert sum(native) > 0


def test_a_long_kernel_lets_other_threads_run():
    """The interval is so long that the other thread gets the GIL only where it is released. Eager's ops would too."""
    code = """
import sys, threading, time, numpy as np, legato
f, x, ticks = legato.jit(lambda x: np.tanh(np.tanh(np.tanh(x * 2)))), np.ones(1_000_000), []
def tick():
    while True:
        ticks.append(time.sleep(0.0001))
f(x), f(x)
sys.setswitchinterval(1000)
threading.Thread(target=tick, daemon=True).start()
before, native = len(ticks), legato.stats(f).native_statements
for _ in range(20):
    f(x)
print(len(ticks) > before, legato.stats(f).native_statements - native)
"""
    assert run_python(code, LEGATO_NUM_THREADS="1").stdout == "True 80\n"


@pytest.mark.parametrize("interval", [0.0005, 1000])
def test_a_plan_that_has_kept_the_gil_from_a_sleeping_thread_lets_it_in(interval):
    code = f"""
import sys, threading, numpy as np, legato
def chain(x, weights):
    for weight in weights:
        x = np.tanh(x * weight)
    return x
f, x, weights = legato.jit(chain), np.ones(20_000), list(np.random.rand(40, 20_000) + 1)
woken, seen = threading.Event(), []
threading.Thread(target=lambda: seen.append(woken.wait()), daemon=True).start()
sys.setswitchinterval({interval})
want = chain(x, weights)
for turn in range(2000):
    native = legato.stats(f).native_statements
    if turn == 8:
        woken.set()
    assert abs(f(x, weights)[7] - want[7]) < 1e-9
    if seen:
        break
print(seen, legato.stats(f).native_statements - native)
"""
    assert run_python(code, LEGATO_NUM_THREADS="1").stdout == "[True] 80\n"


def test_results_do_not_depend_on_the_threads_and_self_checks_pass():
    code = """
import hashlib, numpy as np, legato
def step(x):
    x[1:] = np.tanh(x[:-1] * x[1:])
    return x.sum(axis=0) @ x[:512], (x * x).sum()
step = legato.jit(step)
for _ in range(3):
    row, total = step(np.random.default_rng(0).standard_normal((2048, 512)).astype("float32"))
assert legato.stats(step).native_statements > 0
print(hashlib.sha1(row).hexdigest(), repr(total))
"""
    runs = [
        run_python(code, LEGATO_NUM_THREADS=threads, LEGATO_VERIFY=verify) for threads, verify in ("10", "30", "21")
    ]
    assert [(run.returncode, run.stderr) for run in runs] == [(0, "")] * 3
    assert len({run.stdout for run in runs}) == 1


FORKS = """
import multiprocessing, {name} as lib, legato
f, x = legato.jit(lambda x: lib.tanh(x * 2) + 1), lib.ones([400_000])
def work(_):
    before = legato.stats(f).native_statements
    return abs(float(f(x)[-1]) - 1.9640276) < 1e-6 and legato.stats(f).native_statements > before
print([work(_) for _ in range(3)][1:])
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(work, range(4)).get(100))
if lib.__name__ == "torch":
    print(list(lib.utils.data.DataLoader(range(4), collate_fn=work, num_workers=2, timeout=100)))
print(work(0))
"""


@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_children_that_are_forked_after_the_threads_have_started(name):
    """NumPy's regions start Legato's pool, and PyTorch's an OpenMP team, which would hang in a child."""
    pytest.importorskip(name)
    run = run_python(FORKS.format(name=name), LEGATO_NUM_THREADS="2", OMP_NUM_THREADS="2")
    children = [str([True] * 4)] * (2 if name == "torch" else 1)
    assert run.stdout.splitlines() == ["[True, True]", *children, "True"], run.stderr


def test_the_process_may_end_while_daemon_threads_are_in_kernels():
    code = """
import threading, numpy as np, legato
f, x, running = legato.jit(lambda x: np.tanh(x * 2) + 1), np.ones(200_000), threading.Event()
def work():
    while True:
        f(x)
        if legato.stats(f).native_statements > 30:
            running.set()
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
assert running.wait(30)
"""
    run = run_python(code, LEGATO_NUM_THREADS="3")
    assert (run.returncode, run.stderr) == (0, "")
