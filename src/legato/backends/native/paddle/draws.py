"""Paddle's random masks, drawn from its own generator."""

from __future__ import annotations

import functools
import math

import numpy as np
import paddle
from paddle.base import core

from legato.backends.native._primitives import Builder, Declined, Tensor, draw_now
from legato.backends.native.paddle.common import CPU
from legato.backends.native.paddle.symbols import address_of
from legato.backends.native.table import SharedTwister


def limit_for(chance: float) -> int:
    """The first word that is no less than the chance, once it has been rounded to float32 and scaled."""
    own = np.float32(chance)
    middle = (float(np.nextafter(own, np.float32(0))) + float(own)) * 2**63
    is_rounded_up = int(own.view(np.uint32)) % 2 == 0  # a tie goes to the even one
    return math.ceil(middle) if is_rounded_up else math.floor(middle) + 1


@functools.cache
def _twister() -> SharedTwister | None:
    """None unless it gives Paddle's own mask and state. Asking Paddle for that state on each call is too slow."""
    try:
        twister = SharedTwister(
            address_of("_ZN3phi19DefaultCPUGeneratorEv"), address_of("_ZN3phi9Generator12GetCPUEngineEv")
        )
    except (OSError, ValueError):
        return None
    generator, count = core.default_cpu_generator(), 400
    ones = paddle._C_ops.full([count], 1, paddle.float32, CPU)

    def dropped() -> list[bool]:
        return (paddle._C_ops.dropout(ones, None, 0.25, False, "upscale_in_train", 0, False).numpy() == 0).tolist()  # type: ignore[no-any-return]

    start = generator.get_state()
    try:
        wanted = dropped() + dropped()
        generator.set_state(start)
        got = [*draw_now(twister, count, limit_for(0.25)), *dropped()]
    finally:
        generator.set_state(start)
    return twister if got == wanted else None


def below(b: Builder, count: int, chance: float) -> Tensor:
    """Whether each of Paddle's next uniform float32 numbers is below the chance, which is a float32 too."""
    twister = _twister()
    if twister is None:
        raise Declined("this release of Paddle draws in another way")
    return b.draw(twister, count, limit_for(chance))
