"""Optimizers' steps as regions, with a rate that changes on every step."""

import numpy as np
import pytest
from native_support import programs
from scenarios import Library

import legato

STEPS = 12
SIZES = [(5, 7), (7,), (600, 3), (3,), (2, 2, 2), (9, 9), (11,), (4, 13)]
TORCH = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.5, "dampening": 0.2, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("AdamW", {"betas": (0.3, 0.9)}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True}),
]
PADDLE = [
    ("SGD", {}),
    ("Momentum", {"use_nesterov": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("AdamW", {"weight_decay": 0.3}),
    ("RMSProp", {"momentum": 0.5, "centered": True}),
]


def train(lib, wrap, name, settings, clips):
    """The step, the weights, and the counts before the last step."""
    if lib.name == "torch":
        weights = [lib.nn.Parameter(lib.new(*sizes)) for sizes in SIZES]
        optimizer = getattr(lib.optim, name)(weights, 0.1, **settings)
        schedule = lib.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    else:
        weights = [lib.base.framework.EagerParamBase.from_tensor(lib.new(*sizes)) for sizes in SIZES]
        schedule = lib.optimizer.lr.ExponentialDecay(0.1, 0.9)
        clip = lib.nn.ClipGradByGlobalNorm(1.0) if clips else None
        optimizer = getattr(lib.optimizer, name)(schedule, parameters=weights, grad_clip=clip, **settings)

    @wrap
    def step():
        if clips and lib.name == "torch":
            lib.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()

    for _ in range(STEPS):
        for weight in weights:
            weight.grad = lib.new(*weight.shape)
        before = legato.stats()
        step()
        schedule.step()
    return step, np.concatenate([weight.detach().numpy().ravel() for weight in weights]), before


def check(framework, name, settings, clips=False):
    """Gives the step's plans."""
    pytest.importorskip(framework)
    _, wanted, _ = train(Library(framework), lambda step: step, name, settings, clips)
    step, got, before = train(Library(framework), legato.jit(min_region_size=1), name, settings, clips)
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)
    after = legato.stats()
    assert (after.recordings, after.compiles) == (before.recordings, before.compiles)
    assert after.native_statements > before.native_statements
    return programs(step)


def assert_one_loop_for_each_weight(plans):
    assert max(sum("[600, 3" in loop or "[1800" in loop for loop in plan.split("\nloop")) for plan in plans) == 1


@pytest.mark.parametrize(
    ("name", "settings", "form"),
    [
        (*case, form)
        for form in ("single", "foreach", "fused")
        for case in TORCH
        if (case[0], form) != ("RMSprop", "fused")
    ],
    ids=str,
)
def test_torch(name, settings, form):
    assert_one_loop_for_each_weight(check("torch", name, settings | ({} if form == "single" else {form: True})))


@pytest.mark.parametrize(("name", "settings"), PADDLE, ids=str)
def test_paddle(name, settings):
    assert_one_loop_for_each_weight(check("paddle", name, settings))


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_clipping(framework):
    assert any("reduce" in plan for plan in check(framework, "AdamW", {}, clips=True))


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_a_step_over_hundreds_of_tensors(framework, monkeypatch):
    """Such a region asks for its arguments' memory ahead, and some of them exist only after its prologue."""
    monkeypatch.setattr(f"{__name__}.SIZES", SIZES * 5)
    check(framework, "Adam", {})
