"""What Paddle's rules must remember about where a tensor came from, since a symbol carries only its layout."""

from __future__ import annotations

from dataclasses import dataclass, field

from legato.backends.native import shapes
from legato.backends.native._primitives import Builder, Tensor


@dataclass
class _Notes:
    reshaped_copies: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """Each with the input whose version counter it shares."""
    convolved: Tensor | None = None


def _notes_of(b: Builder) -> _Notes:
    notes: _Notes = vars(b).get("notes") or vars(b).setdefault("notes", _Notes())
    return notes


def _input_behind(b: Builder, x: Tensor) -> Tensor | None:
    """The input that x is a reshaped copy of."""
    return next((source for copy, source in _notes_of(b).reshaped_copies if x.shares_memory(copy)), None)


def note_reshaped_copy(b: Builder, x: Tensor, copy: Tensor) -> None:
    """Even where `reshape` has to copy, its result shares the version counter of its operand."""
    if source := _input_behind(b, x) if b.is_new(x) else x:
        _notes_of(b).reshaped_copies.append((copy, source))


def note_write(b: Builder, x: Tensor) -> None:
    """Moves the counter of the input that x shares it with, by a write that chooses no element."""
    if (source := _input_behind(b, x)) and not b.is_written(source):
        b.fill_where(b.view(source, (), (), 0), shapes.full(b, (), False, "bool"), False)


def note_convolved(b: Builder, result: Tensor, operand: Tensor | None = None) -> Tensor:
    """Marks the result of a convolution, or else of a step that its kernel can absorb if the operand is marked."""
    if operand is None or is_convolved(b, operand):
        _notes_of(b).convolved = result
    return result


def is_convolved(b: Builder, x: Tensor) -> bool:
    return x is _notes_of(b).convolved
