from __future__ import annotations


class CaptureError(RuntimeError):
    """Under `fullgraph=True`, something could not be recorded."""

    __module__ = "legato"

    def __init__(self, reason: str, hint: str, file: str, line: int) -> None:
        super().__init__(reason, hint, file, line)
        self.reason, self.hint, self.file, self.line = reason, hint, file, line

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}" + (f"\nHint: {self.hint}." if self.hint else "")
