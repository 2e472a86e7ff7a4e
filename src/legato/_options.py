"""The options of `jit`."""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from legato.backends.compiler import Compiler

OWN_BACKENDS = ("native", "replay")
_CHOICES = "the back ends are native, replay, cuda-graphs, paddle"


class Keywords(TypedDict, total=False):
    backend: str | Callable[..., Any]
    fullgraph: bool
    dynamic: bool | None
    min_region_size: int | None
    replay_regions: Iterable[int]
    mode: str | None
    options: Mapping[str, Any] | None
    cinn: bool
    build_strategy: Any


def _require(holds: bool, name: str, wanted: str, value: Any) -> None:
    if not holds:
        raise TypeError(f"{name} must be {wanted}, not {value!r}")


def _is_int(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _region_numbers(numbers: Any) -> Collection[int]:
    wanted = "the numbers of regions, such as [3] or range(1, 9)"
    _require(isinstance(numbers, Iterable) and not isinstance(numbers, str), "replay_regions", wanted, numbers)
    if isinstance(numbers, range):
        return numbers
    numbers = tuple(numbers)
    _require(all(map(_is_int, numbers)), "replay_regions", wanted, numbers)
    return frozenset(numbers)


@dataclasses.dataclass(frozen=True)
class Review:
    """As a value of `fullgraph`, for the drop-ins: boundaries pass unless `check(compiled)` raises after the call."""

    check: Callable[[Any], None]


@dataclasses.dataclass(frozen=True)
class Options:
    backend: str | Callable[..., Any] = dataclasses.field(default="native", hash=False)
    fullgraph: bool | Review = False
    dynamic: bool | None = None
    min_region_size: int | None = None
    replay_regions: Collection[int] = frozenset()
    mode: str | None = None
    options: Mapping[str, Any] | None = dataclasses.field(default=None, hash=False)
    cinn: bool = False

    @staticmethod
    def parse(keywords: Mapping[str, Any]) -> Options:
        for name in keywords:
            if name not in Keywords.__annotations__:
                raise TypeError(f"jit() has no option {name!r}; the options are {', '.join(Keywords.__annotations__)}")
        given = dict(keywords)
        if "replay_regions" in given:
            given["replay_regions"] = _region_numbers(given["replay_regions"])
        if isinstance(given.get("options"), Mapping):
            given["options"] = dict(given["options"])
        strategy = given.pop("build_strategy", None)
        options = Options(**given)
        options._check_types()
        options._check_owners(strategy)
        if strategy is not None:
            # It cannot be copied or pickled, and Paddle itself heeds nothing else of it in a PIR program.
            _require(hasattr(strategy, "build_cinn_pass"), "build_strategy", "a paddle.static.BuildStrategy", strategy)
            options = dataclasses.replace(options, cinn=options.cinn or bool(strategy.build_cinn_pass))
        _ = options.compiler  # so that a missing back end raises at once
        return options

    def _check_types(self) -> None:
        if not isinstance(self.backend, str) and not callable(self.backend):
            raise TypeError(f"there is no back end {self.backend!r}; {_CHOICES} and those of torch.compile")
        _require(isinstance(self.fullgraph, bool | Review), "fullgraph", "True or False", self.fullgraph)
        _require(isinstance(self.dynamic, bool | None), "dynamic", "None, True or False", self.dynamic)
        _require(isinstance(self.mode, str | None), "mode", "None or one of torch.compile's modes", self.mode)
        _require(isinstance(self.options, dict | None), "options", "None or a dict", self.options)
        _require(isinstance(self.cinn, bool), "cinn", "True or False", self.cinn)
        size = self.min_region_size
        _require(size is None or _is_int(size), "min_region_size", "None or a number of ops", size)
        if size is not None and not 0 < size < 1 << 31:
            raise ValueError(f"min_region_size must be at least 1 and below 2**31, not {size}")

    def _check_owners(self, strategy: Any) -> None:
        if (self.cinn or strategy is not None) and self.backend != "paddle":
            raise ValueError(f'cinn and build_strategy are options of backend="paddle", not of {self.backend!r}')
        if (self.mode is not None or self.options) and self.backend in (*OWN_BACKENDS, "cuda-graphs", "paddle"):
            raise ValueError(f"mode and options are for the back ends of torch.compile, not for {self.backend!r}")
        if self.mode is not None and self.options:
            raise ValueError("give either mode or options, as for torch.compile")

    def keywords(self) -> dict[str, Any]:
        """What `parse` makes these of."""
        pairs = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in pairs if value != field.default}

    @functools.cached_property
    def compiler(self) -> Compiler | None:
        """The framework's compiler that `backend` names, if it names one."""
        if self.backend in OWN_BACKENDS:
            return None
        if self.backend == "paddle":
            if importlib.util.find_spec("paddle") is None:
                raise ValueError('the back end "paddle" needs Paddle: pip install paddlepaddle, or choose "native"')
            from legato.backends.pir import PirCompiler

            return PirCompiler(self.cinn, self.dynamic)
        if self.backend == "cuda-graphs":
            if importlib.util.find_spec("torch") is None:
                raise ValueError('the back end "cuda-graphs" needs PyTorch: pip install torch, or choose "replay"')
            from legato.backends.cuda_graphs import GraphCompiler

            return GraphCompiler()
        if importlib.util.find_spec("torch") is None:
            raise ValueError(
                f"there is no back end {self.backend!r} here; {_CHOICES}. "
                "Those of torch.compile need PyTorch: pip install torch"
            )
        from legato.backends.fx import FxCompiler

        try:
            return FxCompiler(self.backend, self.mode, self.options, self.dynamic)
        except LookupError as names:
            raise ValueError(f"there is no back end {self.backend!r}; {_CHOICES}, {names}, or a callable") from None
