"""Notes the installed release's signatures as known to the native rules: python -m signatures.accept torch|paddle

It prints each one that is new. Hold the op's rule against it before you commit the result.
"""

import importlib
import sys

from legato.backends.native.signatures import checksum


def unknown(framework):
    """Pairs of an op's name and a signature of it."""
    rules = importlib.import_module(f"legato.backends.native.{framework}")
    signatures = rules.SIGNATURES
    for name in sorted({op.__name__ for op in rules.TABLE.rules}):
        yield from ((name, one) for one in signatures.read(name) if checksum(one) not in signatures.known.get(name, ()))


if __name__ == "__main__":
    signatures = importlib.import_module(f"legato.backends.native.{sys.argv[1]}").SIGNATURES
    for name, signature in unknown(sys.argv[1]):
        print(signature)
        signatures.known.setdefault(name, []).append(checksum(signature))
    signatures.path.write_text("".join(f"{name} {' '.join(sums)}\n" for name, sums in sorted(signatures.known.items())))
