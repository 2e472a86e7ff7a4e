"""The native primitives, defined by the core. Whatever does not fit one raises `Declined`.

A dtype is a name such as "float32". Strides and offsets count elements. No tensor is empty.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

Ties: TypeAlias = Literal["shared", "first", "last"]
"""Which candidates for a maximum, a minimum or a clamp get the gradient where they are equal. A bound comes last."""

Selection: TypeAlias = Literal["stable", "unstable", "heap", "partition", "unsorted"]
"""How a sort finds its first entries, which decides the order of equal ones. See csrc/tensor/graph.h."""

instruction_set: str
DTYPES: dict[str, str]
"""The kind of each: "bool", "signed", "unsigned", "half", "float" or "complex"."""

class Declined(Exception):
    """A rule leaves this call to the framework. The message is the reason, which `explain` shows."""

class Order(enum.Enum):
    ROW_MAJOR = ...
    FIRST_OPERAND = ...
    """By the operands' strides. The first operand that tells two axes apart decides."""
    UNANIMOUS = ...
    """By the operands' strides. Two axes change places only if no operand objects."""

def plan_bytes() -> int:
    """The memory that all plans take."""

def pooled_bytes() -> int:
    """The memory of arenas and of kernels' scratch that may have been touched, in use or not."""

def limit_plans(bytes: int, /) -> int:
    """For tests: sets the limit on that, and gives the old one."""

def draw_now(generator: tuple[Any, ...], count: int, limit: int | None, /) -> bytes:
    """As `Builder.draw`, at once."""

node_forward: Callable[..., Any]
node_backward: Callable[..., Any]
"""These are the methods of the class whose instances are the native nodes of autograd's graph."""

def plain_backward(context: Any, /, *gradients: Any) -> tuple[Any, ...]:
    """As `node_backward`, but it raises for a gradient that is no plain tensor."""

def backward_runs() -> int:
    """For tests: how many backward plans have run."""

class Size(int):
    """A size that is a symbol, or an expression over symbols. It acts as an int, but is no instance of that class.

    `+`, `-`, `*`, `//` and `%` keep it symbolic, and a comparison becomes a condition of the plan. Any other use pins
    it: the plan then holds only for its present value. A constant size is always a plain int.
    """

class Tensor:
    """Stands for one tensor object of eager: a rule returns the same one exactly where the op would."""

    is_scalar: bool
    """It is a NumPy scalar, not an array."""
    input_type: type | None
    """Of the input whose gradient flags it has. None for the result of an op, unless its rule sets this."""
    @property
    def dtype(self) -> str: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def is_row_major(self) -> bool: ...
    @property
    def is_dense(self) -> bool:
        """Whether its elements fill a block of memory, in some order of the axes."""
    def shares_memory(self, other: Tensor, /) -> bool:
        """Whether both are views of one input, or of one new tensor."""
    def overlaps(self, other: Tensor, /) -> bool:
        """Whether the two may share some elements without being the same view."""
    def as_real(self) -> Tensor:
        """A view of a complex tensor, with a last axis for the two parts. No primitive takes a complex one."""
    def as_complex(self) -> Tensor:
        """The reverse."""
    def detached(self) -> Tensor:
        """A view of all of it, through which no gradient flows."""
    def reshaped(self, shape: Sequence[int], /) -> Tensor | None:
        """A view, if strides can express it."""
    def broadcast(self, shape: Sequence[int], /) -> Tensor | None: ...

class Absent:
    """A tensor that no kernel makes: an empty one, or a result for training. A rule gets one only inside a list."""

    def __init__(self, dtype: str, /) -> None: ...
    @property
    def dtype(self) -> str: ...

class Number:
    """A Python number that changes from call to call. Only the rules of a table's `arithmetic` get one."""

    @property
    def kind(self) -> type: ...
    def pin(self) -> float:
        """Its value. The plan then holds only for that value."""

class Builder:
    """It builds one region. Rules may keep notes in its `__dict__`."""

    @property
    def recorded_dtype(self) -> str | None:
        """While statements are accepted: that of the recorded result, or "" for no tensor. None for real inputs."""
    def autocast(self, x: Tensor, dtype: str, may_be_cached: bool, /) -> Tensor:
        """An operand as autocast converts it. For a weight that may be the copy that the framework keeps."""
    def note_unsaved(self, x: Tensor, /) -> None:
        """In this call eager's autograd does not save that operand or result, whatever the op's `Gradient` says."""
    def map(self, op: str, dtype: str, /, *operands: Tensor | Number | float, ties: Ties = "shared") -> Tensor:
        """An elementwise primitive of csrc/tensor/primitives.h. Operands are broadcast, and converted to `dtype`."""
    def empty(self, dtype: str, shape: Sequence[int], /) -> Tensor: ...
    def constants(self, dtype: str, values: Sequence[float], /) -> Tensor:
        """Of int64, float32 or float64. It may only be read."""
    def is_new(self, x: Tensor, /) -> bool:
        """Whether its memory was made in this region."""
    def is_written(self, x: Tensor, /) -> bool:
        """Whether this region has written to any part of its memory so far."""
    def require_of_input(self, x: Tensor, read: Callable[[Any], Any], expected: Any, /) -> None:
        """Leaves a call to replay if that C callable gives something else for the input that x views, if any."""
    def is_tracked(self, x: Tensor, /) -> bool:
        """Whether it needs a gradient."""
    def draw(self, generator: tuple[Any, ...], count: int, limit: int | None, /) -> Tensor:
        """Bools that say whether each of the generator's next numbers is below the limit; or with none, fractions."""
    def draw_by(self, generator: tuple[Any, ...], call: tuple[Any, ...], like: Tensor, /) -> Tensor:
        """What the framework draws into a new tensor with that layout, by this method and its arguments."""
    def assign_unversioned(self, to: Tensor, value: Tensor, /) -> None:
        """For an op whose write moves no version counter."""
    def note_lists(self) -> None:
        """For an op that writes to a list of tensors: the plan takes all such ops on one tensor, and then the next."""
    def iota(self, count: int, /) -> Tensor: ...
    def view(self, x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int, /) -> Tensor: ...
    def copy(self, x: Tensor, dtype: str, row_major: bool, /) -> Tensor: ...
    def assign(self, to: Tensor, value: Tensor | Number | float, /) -> None: ...
    def fill_where(self, to: Tensor, mask: Tensor, value: Tensor | Number | float, /) -> None:
        """It writes only the elements that the broadcast mask chooses, since other threads may own the rest."""
    def put(self, tables: Tensor, indices: Tensor, rows: Tensor, combiner: str, /) -> None:
        """The reverse of `gather`, in place and in order, by "copy" or "add". It checks no index."""
    def reduce(self, op: str, x: Tensor, axes: int, row_major: bool, ties: Ties, /) -> Tensor:
        """Over the axes whose bits are set, which stay with a size of one. A sum of floats is float64."""
    def arg_reduce(self, op: str, x: Tensor, /) -> Tensor:
        """Along the middle one of three axes."""
    def scan(self, op: str, x: Tensor, /) -> Tensor:
        """Along the middle one of three axes."""
    def arg_sort(self, op: str, rows: Tensor, count: int, selection: Selection, /) -> Tensor:
        """For each row of a matrix, the indices of so many entries in order, from its "max" or its "min"."""
    def positions(self, mask: Tensor, likely_count: int, /) -> Tensor:
        """Where the flattened mask is true. The count is only a stand-in for while statements are accepted."""
    def grouped_matmul(self, a: Tensor, b: Tensor, ends: Tensor, /) -> Tensor: ...
    def quantized_matmul(
        self, a: Tensor, b: Tensor, bias: Tensor | None, sums: Tensor, scales: Tensor, levels: float
    ) -> Tensor: ...
    def nibble_matmul(self, a: Tensor, b: Tensor, scales: Tensor, /) -> Tensor: ...
    def gather(self, tables: Tensor, indices: Tensor, from_end: bool, frozen_row: int, /) -> Tensor:
        """From [batch, row, column] and [batch or 1, index] to [batch, index, column]. One row may get no gradient."""
    def scatter(self, rows: Tensor, indices: Tensor, count: int, /) -> Tensor:
        """The reverse: tables of `count` rows, each the sum of those that are sent to it. It checks no index."""
    def softmax(self, x: Tensor, logarithm: bool, least: float, /) -> Tensor: ...
    def normalize(self, x: Tensor, scale: Tensor | None, shift: Tensor | None, epsilon: float) -> Tensor: ...
    def matmul(self, a: Tensor, b: Tensor, bias: Tensor | None, takes_halves: bool = False) -> Tensor:
        """A rule takes halves if its op adds them up in float32, with the bias, and rounds once."""
    def attention(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float, causal: bool
    ) -> Tensor: ...
    def pad(self, x: Tensor, before: Sequence[int], after: Sequence[int], value: float, /) -> Tensor: ...
    def convolution(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        dilation: Sequence[int],
        before: Sequence[int],
        after: Sequence[int],
    ) -> Tensor: ...
    def pool(
        self,
        op: str,
        x: Tensor,
        size: Sequence[int],
        stride: Sequence[int],
        dilation: Sequence[int],
        before: Sequence[int],
        after: Sequence[int],
        divisor: float,
        /,
    ) -> Tensor: ...
