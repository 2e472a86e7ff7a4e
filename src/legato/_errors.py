from __future__ import annotations

import warnings


class CaptureError(RuntimeError):
    """Under `fullgraph=True`, something could not be recorded."""

    __module__ = "legato"

    def __init__(self, reason: str, hint: str, file: str, line: int) -> None:
        super().__init__(reason, hint, file, line)
        self.reason, self.hint, self.file, self.line = reason, hint, file, line

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}" + (f"\nHint: {self.hint}." if self.hint else "")


def warn_of_release(framework: str, consequence: str, error: Exception) -> None:
    """For a part of Legato that this release of the framework does not fit."""
    cause = f"{type(error).__name__}: {error}"
    warnings.warn(f"Legato does not know this release of {framework}, so {consequence} ({cause})", stacklevel=2)
