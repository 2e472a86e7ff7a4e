"""What PyTorch's compilers share at run time: the state that they depend on, and their node of autograd's graph."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from legato.backends.compiler import Compilation, StateRead
from legato.backends.gradients import Run

Autocast = list[tuple[str, Any, bool]]
"""For each kind of device, its dtype and whether it is on."""

_TENSOR = torch._C.TensorBase
FLAG_READS = (_TENSOR.requires_grad, _TENSOR.is_neg, _TENSOR.is_conj, _TENSOR.is_inference)
# Looked up now, since a backward pass has no replay to fall back on.
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


@functools.cache
def autocast_devices() -> tuple[str, ...]:
    accelerator = torch.accelerator.current_accelerator()
    return ("cpu",) if accelerator is None else ("cpu", accelerator.type)


def autocast_state() -> Autocast:
    return [(one, torch.get_autocast_dtype(one), torch.is_autocast_enabled(one)) for one in autocast_devices()]


def state_reads() -> list[StateRead]:
    autocast = (torch.is_autocast_enabled, torch.get_autocast_dtype)
    return [
        StateRead(torch._C._is_tracing, required=False),
        StateRead(torch._C._are_functorch_transforms_active, required=False),
        StateRead(torch.is_anomaly_enabled, required=False),
        StateRead(getattr, (forward_ad, "_current_level"), required=-1),
        StateRead(torch.is_grad_enabled),
        StateRead(torch.is_inference_mode_enabled),
        StateRead(torch.get_default_dtype),
        StateRead(torch.get_num_threads),
        StateRead(torch._C._get_deterministic_algorithms),
        *(StateRead(read, (device,)) for device in autocast_devices() for read in autocast),
    ]


class TorchRun(Run):
    def __init__(self, compilation: Compilation, arguments: Sequence[Any], autocast: Autocast) -> None:
        super().__init__(compilation, arguments)
        self._autocast = autocast

    def attached(self) -> Sequence[Any]:
        """The results of its forward pass, as those of one node of autograd's graph."""
        return _Region.apply(self, *self.inputs)  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        with torch.enable_grad(), contextlib.ExitStack() as stack:
            for device, dtype, is_enabled in self._autocast:
                stack.enter_context(torch.autocast(device, dtype, is_enabled))
            yield

    def leaf(self, tensor: Any) -> Any:
        return tensor.detach().requires_grad_()

    def grad(self, outputs: list[Any], leaves: list[Any], gradients: list[Any], keeps: bool) -> list[Any]:
        return list(torch.autograd.grad(outputs, leaves, gradients, keeps, allow_unused=True))

    def differentiable_grad(self, given: dict[int, Any]) -> list[Any]:
        # A gradient by a view leaves out what reaches the tensor through its other uses.
        views = [tensor.view_as(tensor) for tensor in self.inputs]
        results = self.recompute(views)
        outputs = [results[i] for i in given]
        return list(torch.autograd.grad(outputs, views, list(given.values()), create_graph=True, allow_unused=True))

    def version_of(self, value: Any) -> int | None:
        return value._version if isinstance(value, torch.Tensor) and not value.is_inference() else None

    def bump_version(self, tensor: Any) -> None:
        torch.autograd.graph.increment_version(tensor)


class _Region(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, run: TorchRun, *inputs: Any) -> tuple[Any, ...]:
        with torch.enable_grad():
            results = run.forward()
        tracked = {*run.outline.primary, *run.outline.spare}
        context.mark_non_differentiable(
            *(result for i, result in enumerate(results) if i not in tracked and result is not None)
        )
        context.set_materialize_grads(False)
        context.run = run
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        run = context.run
        if run is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time: a compiled region has freed what it saved. "
                "Specify retain_graph=True if you need to backward through the graph a second time."
            )
        keeps = _keeps_graph()
        given = {i: gradient for i, gradient in enumerate(gradients) if gradient is not None}
        computed = run.backward(given, keeps, torch.is_grad_enabled())
        # A pass that has left some results out has freed nothing of theirs in eager.
        if not keeps and given.keys() >= set(run.outline.primary):
            context.run = None
        return (None, *computed)
