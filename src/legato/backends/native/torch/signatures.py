"""The signatures of PyTorch's ops, which are its dispatcher's schemas."""

from __future__ import annotations

from torch._C import _dispatch_has_kernel, _jit_get_schemas_for_operator

from legato.backends.native.signatures import Signatures


def schemas_of(name: str) -> list[str]:
    """No rule takes `out=`, and Python cannot call what TorchScript alone defines."""
    return [
        str(schema).replace("SymInt", "int")
        for schema in _jit_get_schemas_for_operator(f"aten::{name}")
        if _dispatch_has_kernel(f"{schema.name}.{schema.overload_name}".rstrip("."))
        and not any(argument.is_out for argument in schema.arguments)
    ]


SIGNATURES = Signatures(__file__, schemas_of)
