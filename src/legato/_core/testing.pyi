"""What only tests use."""

def limits() -> dict[str, int]:
    """As `csrc/base/limits.h` names them."""

def set_limits(values: dict[str, int]) -> None:
    """It takes all of them."""

def fail_at(statement: int, exception: BaseException | None = None) -> int:
    """The replayed statement with this number, counting from 1, fails its check; or, if it is an op, raises.

    Zero calls that off. It gives how far the earlier fault was still away, which is zero once that has struck.
    """
