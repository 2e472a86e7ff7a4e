"""Runs a case eagerly and under a back end, and compares. As a program, it does so for all of them."""

import argparse
import contextlib
import sys
import traceback
import warnings
from unittest import mock

import torch

import legato
from legato.backends.cuda_graphs.capture import Capture

from . import stand_in
from .cases import CASES, CUDA_ONLY

BACKENDS = ("replay", "native", "cuda-graphs")


def run(function, jit, device):
    torch.manual_seed(0)
    data = torch.Generator().manual_seed(1)
    return list(function(jit, lambda *sizes: torch.randn(sizes, generator=data).to(device), device))


def assert_same(got, wanted, tolerance):
    if isinstance(wanted, torch.Tensor):
        assert (got.requires_grad, got.stride()) == (wanted.requires_grad, wanted.stride())
        torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance)
    elif isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair, tolerance)
    else:
        assert (type(got), got) == (type(wanted), wanted)


@contextlib.contextmanager
def counting(name):
    """Unlike a mock, it keeps no argument alive."""
    calls, method = [], getattr(Capture, name)
    with mock.patch.object(Capture, name, lambda *arguments: calls.append(None) or method(*arguments)):
        yield calls


def check(name, backend, device):
    function, launches, backward_launches, tolerance = CASES[name]
    wanted = run(function, lambda target: target, device)
    legato.reset()
    with (
        counting("forward") as forward,
        counting("backward") as backward,
        warnings.catch_warnings(record=True) as given,
    ):
        warnings.simplefilter("always")
        got = run(function, lambda target: legato.jit(target, backend=backend, min_region_size=1), device)
    assert not [str(one.message) for one in given if "back end" in str(one.message)], [
        str(one.message) for one in given
    ]
    assert_same(got, wanted, tolerance)
    assert legato.stats().replays > 0, "nothing was replayed"
    if backend == "cuda-graphs":
        assert len(forward) >= launches, f"only {len(forward)} graphs were launched"
        assert len(backward) >= backward_launches, f"only {len(backward)} backward graphs were launched"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=BACKENDS)
    parser.add_argument("device", choices=("cuda", "cpu"))
    arguments = parser.parse_args()
    names = [name for name in CASES if arguments.device == "cuda" or name not in CUDA_ONLY]
    failed = 0
    with stand_in.installed() if arguments.device == "cpu" else contextlib.nullcontext():
        for name in names:
            try:
                check(name, arguments.backend, arguments.device)
            except Exception:
                failed += 1
                print(f"FAILED under {arguments.backend}: {name}\n{traceback.format_exc(-4)}", flush=True)
    print(f"{arguments.backend}: {len(names) - failed} of {len(names)} cases give eager's results")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
