"""The ways of running a workload. Each imports its library itself, since any of them may be missing."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.workloads import Arguments

Function = Callable[..., Any]


@dataclass(frozen=True)
class Contender:
    prepare: Callable[[Any, Arguments, int], Function]
    """Takes the target, example arguments and the number of threads, and returns what to call."""
    frameworks: tuple[str, ...]
    module: str
    """It is imported before the clock starts."""
    exact: bool = False
    """Its results must be eager's bit for bit."""
    first_result_only: bool = False

    @property
    def installed(self) -> bool:
        return find_spec(self.module.partition(".")[0]) is not None

    @property
    def is_legato(self) -> bool:
        return self.module == "legato"


def legato_jit(backend: str, target: Any, example: Arguments, threads: int) -> Function:
    import legato

    return legato.jit(target, backend=backend)


def sot(target: Any, example: Arguments, threads: int) -> Function:
    import paddle
    from paddle.jit.sot.utils import ENV_MIN_GRAPH_SIZE

    ENV_MIN_GRAPH_SIZE.set(0)  # By default a graph of under ten ops is not compiled at all.
    return paddle.jit.to_static(target, full_graph=False)


def paddle_inference(target: Any, example: Arguments, threads: int) -> Function:
    """Paddle's deployment engine with oneDNN. It runs an exported program: no guards, and no Python semantics."""
    import paddle
    import paddle.inference

    if not isinstance(target, paddle.nn.Layer):
        raise TypeError("it takes layers only")
    prefix = Path(tempfile.mkdtemp()) / "model"
    specs = [paddle.static.InputSpec.from_tensor(tensor, f"x{i}") for i, tensor in enumerate(example)]
    paddle.jit.save(target, str(prefix), input_spec=specs)
    config = paddle.inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    config.enable_onednn()
    config.set_cpu_math_library_num_threads(threads)
    config.disable_glog_info()
    predictor = paddle.inference.create_predictor(config)
    return lambda *arguments: predictor.run(list(arguments))


def torch_compile(backend: str, target: Any, example: Arguments, threads: int) -> Function:
    import torch

    return torch.compile(target, backend=backend)


def frozen_inductor(target: Any, example: Arguments, threads: int) -> Function:
    """Weights become constants and are repacked, so later writes to them are not seen."""
    import torch._inductor.config

    with torch._inductor.config.patch(freezing=True):
        compiled = torch.compile(target, options={"freezing": True})
        compiled(*example)
    return compiled


def onnx_runtime(target: Any, example: Arguments, threads: int) -> Function:
    """It runs an exported program: no guards, and no Python semantics."""
    import onnxruntime
    import torch

    class FirstResult(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.target = target

        def forward(self, *arguments: torch.Tensor) -> torch.Tensor:
            result = self.target(*arguments)
            return result if isinstance(result, torch.Tensor) else result[0]

    model = torch.onnx.export(FirstResult().eval(), example, verbose=False).model_proto
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Leave the cores to the next contender.
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in session.get_inputs()]
    return lambda *arguments: session.run(None, {n: a.numpy() for n, a in zip(names, arguments, strict=True)})


def numba_njit(target: Any, example: Arguments, threads: int) -> Function:
    import numba

    return numba.njit(target)


CONTENDERS = {
    "legato": Contender(partial(legato_jit, "native"), ("paddle", "torch", "numpy"), "legato"),
    "legato-replay": Contender(partial(legato_jit, "replay"), ("paddle", "torch", "numpy"), "legato", exact=True),
    "sot": Contender(sot, ("paddle",), "paddle.jit.sot"),
    "paddle-inference": Contender(paddle_inference, ("paddle",), "paddle.inference"),
    "dynamo": Contender(partial(torch_compile, "eager"), ("torch",), "torch._dynamo"),
    "inductor": Contender(partial(torch_compile, "inductor"), ("torch", "numpy"), "torch._inductor.compile_fx"),
    "inductor-frozen": Contender(frozen_inductor, ("torch",), "torch._inductor.compile_fx"),
    "onnxruntime": Contender(onnx_runtime, ("torch",), "onnxruntime", first_result_only=True),
    "numba": Contender(numba_njit, ("numpy",), "numba"),
}
