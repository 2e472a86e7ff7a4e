"""A compiled model trains in two processes, over gloo on loopback. Run as a script, this file is one of the two."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scenarios import Library

import legato
from benchmarks.zoo import networks
from legato.backends.native._primitives import backward_runs

STEPS = 8
TESTS = Path(__file__).parent


def train(lib, rank, compiled_part):
    networks.seed(lib.module, 3)
    model = networks.mlp(lib.module, 8)
    if compiled_part == "model":
        legato.jit(model, backend="replay", fullgraph=True)
    parallel = lib.DataParallel(model) if lib.name == "paddle" else lib.nn.parallel.DistributedDataParallel(model)
    if compiled_part == "wrapper":
        legato.jit(parallel)
    step = networks.adam_step(lib.module, parallel)
    if compiled_part == "step":
        step = legato.jit(step)
    data = Library(lib.name)
    batches = [(data.new(4, 32), data.of(data.numbers.integers(0, 10, 4), "int64")) for _ in range(2 * STEPS)]
    legato.reset()
    earlier_runs = backward_runs()
    losses = [step(*batch).item() for batch in batches[rank::2]]
    return {
        "losses": losses,
        "weights": [number for one in model.parameters() for number in one.flatten().tolist()],
        "replays": legato.stats().replays,
        "backward_runs": backward_runs() - earlier_runs,
    }


def work(framework, rank, folder):
    lib = Library(framework)
    if framework == "paddle":
        lib.distributed.init_parallel_env()
    else:
        lib.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    runs = {part: train(lib, rank, part) for part in ("nothing", "model", "wrapper", "step")}
    lib.distributed.barrier()
    Path(folder, f"{rank}.json").write_text(json.dumps(runs))


def free_endpoints():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]


def start(framework, rank, folder, endpoints):
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(TESTS.parent)])
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "PADDLE_DISTRI_BACKEND": "gloo",
        "PADDLE_TRAINERS_NUM": "2",
        "PADDLE_TRAINER_ID": str(rank),
        "PADDLE_CURRENT_ENDPOINT": endpoints[rank],
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
    }
    return subprocess.Popen([sys.executable, __file__, framework, str(rank), folder], env=environment)


@pytest.mark.parametrize("framework", ["paddle", "torch"])
def test_two_processes_train_as_in_eager(framework, tmp_path):
    pytest.importorskip(framework)
    endpoints = free_endpoints()
    workers = [start(framework, rank, tmp_path, endpoints) for rank in range(2)]
    try:
        assert [worker.wait(timeout=240) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    # Each has its own data, so the weights agree only if the gradients were exchanged.
    assert first["nothing"]["losses"] != second["nothing"]["losses"]
    assert all(first[part]["weights"] == second[part]["weights"] for part in first)
    for runs in (first, second):
        eager = runs.pop("nothing")
        for part, run in runs.items():
            is_native = part != "model"
            for name in ("losses", "weights"):
                np.testing.assert_allclose(run[name], eager[name], rtol=0, atol=1e-4 * is_native, err_msg=part)
            assert run["backward_runs"] >= STEPS // 2 * is_native, part
            assert run["replays"] >= STEPS // 2, part


if __name__ == "__main__":
    work(sys.argv[1], int(sys.argv[2]), sys.argv[3])
