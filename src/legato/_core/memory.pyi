"""How the core reads a framework's tensors."""

from typing import Any, TypeAlias

View: TypeAlias = tuple[int, list[int], list[int], int]
"""The address of the first element, the sizes, the strides, and the bits of an element."""

def is_readable(tensor_type: type, /) -> bool:
    """Whether it has DLPack's C exchange API, or a reader in its place."""

def add_torch_reader(tensor_type: type, description: Any, sample: Any, wanted: View, /) -> None:
    """For the type and its subclasses. Raises ValueError unless the reader gives that view of the sample."""

def add_paddle_reader(tensor_type: type, description: Any, sample: Any, wanted: View, /) -> None: ...
def view(tensor: Any, /) -> View | None:
    """None unless the tensor is dense, allocated and readable."""
