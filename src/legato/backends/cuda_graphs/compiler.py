"""CUDA graphs as a compiler of the region layer."""

from __future__ import annotations

import contextlib
import operator
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch

from legato.backends import torch_ops, torch_runs
from legato.backends.compiler import Binding, Compilation, Compiler, Request, StateRead, TracedRegion, call, check
from legato.backends.cuda_graphs import cuda
from legato.backends.cuda_graphs.capture import Capture, Recipe
from legato.backends.cuda_graphs.captures import Captures
from legato.backends.cuda_graphs.tracer import GraphTracer
from legato.backends.graph import Constant, Kind, Statement, Subgraph, Value
from legato.backends.tracing import Cuts, Declined, Postponed
from legato.frameworks.adapter import existing

# The settings by which the libraries choose their kernels. A graph keeps those that it was captured with.
_SETTINGS = (
    "_get_cudnn_enabled _get_cudnn_deterministic _get_flash_sdp_enabled _get_mem_efficient_sdp_enabled "
    "_get_math_sdp_enabled _get_cudnn_sdp_enabled _get_cublas_allow_fp16_reduced_precision_reduction "
    "_get_cublas_allow_bf16_reduced_precision_reduction _get_cublas_allow_fp16_accumulation"
)
_MOST_SIGHTINGS = 64

# Graphs share memory, so one must have been copied out before the next is launched. Traces and captures hold it too,
# since they share a stream and the generator.
_launching = threading.Lock()
# For each subgraph, the latest layouts that it has been asked to compile for.
_sightings: weakref.WeakKeyDictionary[Subgraph, dict[Any, Any]] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    if not _launching.acquire(blocking=False):
        raise Postponed
    try:
        yield
    finally:
        _launching.release()


def _layout_of(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """All of a signature that its kinds leave open. A graph freezes each number."""
    return tuple((one.shape, one.stride()) if isinstance(one, torch.Tensor) else repr(one) for one in arguments)


def _precision_reads() -> list[StateRead]:
    for read in existing(torch._C, "_get_fp32_precision_getter"):
        return [StateRead(read, ("cuda", op)) for op in ("matmul", "conv", "rnn")]
    return [StateRead(torch._C._get_cublas_allow_tf32), StateRead(torch._C._get_cudnn_allow_tf32)]


class GraphCompiler(Compiler):
    framework = "torch"
    fewest_ops = 8
    flag_reads = torch_runs.FLAG_READS
    binds_new_sizes = False

    def __init__(self) -> None:
        super().__init__("cuda-graphs", None, None)

    def state_reads(self) -> Sequence[StateRead]:
        return [*torch_runs.state_reads(), *map(StateRead, existing(torch._C, _SETTINGS)), *_precision_reads()]

    def refusal(self, statement: Statement) -> str | None:
        if statement.blocks:
            return "a graph holds no control flow"
        if statement.kind is Kind.OP and statement.name.startswith(("_foreach_", "_fused_")):
            return "it needs few launches as it is"
        generator = statement.split(statement.operands)[1].get("generator")
        if generator is not None and not (isinstance(generator, Constant) and generator.value is None):
            return "it has a generator of its own"
        return torch_ops.refusal(statement)

    def is_parameter(self, tensor: Any) -> bool:
        return isinstance(tensor, torch.nn.Parameter)

    def trace(self, request: Request) -> TracedRegion | Cuts:
        devices = (one.device for one in request.arguments if isinstance(one, torch.Tensor))
        device = next((one for one in devices if one.type == cuda.KIND), None)
        if device is None:
            raise Declined("none of its arguments is on a CUDA device")
        if cuda.queue_of(device) is None:
            raise Postponed
        tracer = GraphTracer(request, device, _changing_numbers(request))
        with _alone():
            tracer.trace()
        return tracer.cuts if tracer.cuts.left or tracer.cuts.before else _Traced(self, tracer, request)


def _changing_numbers(request: Request) -> set[Value]:
    """The arguments that were different when the tensors last had these layouts.

    Sizes that never come back, as those of a growing cache, are not worth a capture. So new ones raise `Postponed`.
    """
    seen, layout = _sightings.setdefault(request.subgraph, {}), _layout_of(request.arguments)
    of_tensors = tuple(one for one in layout if not isinstance(one, str))
    earlier = seen.pop(of_tensors, None)
    seen[of_tensors] = layout
    if len(seen) > _MOST_SIGHTINGS:
        del seen[next(iter(seen))]
    if earlier is None:
        raise Postponed
    return {value for value, old, new in zip(request.subgraph.arguments, earlier, layout, strict=True) if old != new}


class _Traced(TracedRegion):
    def __init__(self, compiler: GraphCompiler, tracer: GraphTracer, request: Request) -> None:
        self._compiler, self._tracer, self._arguments = compiler, tracer, request.arguments
        self._outline = tracer.outline()

    def bind(self, compilation: GraphCompilation) -> Binding | None:
        if compilation.layout != _layout_of(self._arguments):
            return None
        return Binding({value: self._tracer.values[value] for value in compilation.outline.known})

    def compile(self) -> GraphCompilation:
        tracer, outline, subgraph = self._tracer, self._outline, self._tracer.subgraph
        tensors = tuple(i for i, one in enumerate(self._arguments) if isinstance(one, torch.Tensor))
        written = tuple(i for i, value in enumerate(subgraph.arguments) if value in outline.written)
        ops = [statement.name for statement in subgraph.body if statement.kind is Kind.OP]
        listing = f"CUDA graph{' with its backward' if outline.primary else ''} of: {', '.join(ops)}"
        compilation = GraphCompilation(self._compiler, subgraph, outline, listing)
        compilation.load(
            Recipe(subgraph, outline, tracer.device, tracer.draws, tensors, written), tracer, self._arguments
        )
        return compilation


class GraphCompilation(Compilation):
    is_reentrant = False

    def load(self, recipe: Recipe, tracer: GraphTracer, arguments: Sequence[Any]) -> None:
        """Makes the first capture. Nothing of the tracer's tensors is kept."""
        self.recipe, self.layout = recipe, _layout_of(arguments)
        self.autocast = torch_runs.autocast_state()
        self.saved_arguments, self.saved_results = (
            {i for i, value in enumerate(values) if tracer.roots.get(value) in tracer.saved}
            for values in (self.subgraph.arguments, self.outline.results)
        )
        self._captures = Captures(recipe, arguments)
        with _alone():
            self._captures.find(arguments, cuda.queue_of(recipe.device))

    def run(self, *arguments: Any) -> Any:
        """None leaves the call to replay."""
        queue = cuda.queue_of(self.recipe.device)
        if queue is None or not _launching.acquire(blocking=False):
            return None
        try:
            capture = self._find(arguments, queue)
            if capture is None:
                return None
            if self.recipe.is_tracked:
                return _GraphRun(self, arguments, capture).attached()
            return capture.forward(arguments)
        finally:
            _launching.release()

    def _find(self, arguments: Sequence[Any], queue: Any) -> Capture | None:
        try:
            return self._captures.find(arguments, queue)
        except Exception as error:
            self.fail(error)
            return None

    def blame(self, error: Exception, arguments: Sequence[Any]) -> None:
        """A launch raises none of the program's errors. To try eager, as the others do, would draw numbers."""
        self.fail(error)

    def steps(self, binding: Binding, new_value: Callable[[], Value], results: Value) -> list[Statement]:
        has_run = new_value()
        return [
            call(self.run, *self.subgraph.arguments, result=results),
            call(operator.is_not, results, Constant(None), result=has_run),
            check(has_run, True),
        ]

    def landing(self, argument: Value, written: Value, new_value: Callable[[], Value]) -> list[Statement]:
        """The launch has made the write."""
        return []


class _GraphRun(torch_runs.TorchRun):
    """It holds its capture until it dies, which is at its last backward pass."""

    compilation: GraphCompilation

    def __init__(self, compilation: GraphCompilation, arguments: Sequence[Any], capture: Capture) -> None:
        super().__init__(compilation, arguments, compilation.autocast)
        self._given, self._capture = arguments, capture
        self._random_state = cuda.random_state(compilation.recipe.device) if compilation.recipe.draws else None
        # Assigning to a weight's `data` would free the memory that the backward graph reads.
        self._memory = [arguments[i].data for i in compilation.saved_arguments]

    def compiled_forward(self) -> Sequence[Any]:
        if self.outline.primary:
            self._capture.holder = weakref.ref(self)
        return self._capture.forward(self._given)

    def would_miss(self, changed_arguments: Collection[int], changed_results: Collection[int]) -> bool:
        own = self.compilation
        return not (own.saved_arguments.isdisjoint(changed_arguments) and own.saved_results.isdisjoint(changed_results))

    def compiled_backward(self, gradients: list[Any], keeps: bool) -> list[Any]:
        return self._capture.backward(gradients)

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        device, state = self.compilation.recipe.device, self._random_state
        with super().context(), contextlib.nullcontext() if state is None else cuda.drawing_from(device, state):
            yield
