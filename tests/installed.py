"""Checks an installed Legato, with NumPy alone: `scripts/test-wheel` and cibuildwheel run it."""

import subprocess
import sys
import tempfile
from importlib import metadata
from importlib.resources import files
from pathlib import Path

import legato

PROGRAM = """
import legato
import numpy as np

@legato.jit(fullgraph=True)
def swish(x):
    return x / (1 + np.exp(-x))

for x in np.random.default_rng(0).standard_normal((20, 256, 256)):
    np.testing.assert_allclose(swish(x), swish.__wrapped__(x))
assert legato.stats(swish).native_statements > 0, legato.explain(swish)
assert "swish" in legato.explain(swish)._repr_html_()
"""

if __name__ == "__main__":
    assert Path(legato.__file__).is_relative_to(sys.prefix), legato.__file__
    assert (files("legato") / "py.typed").is_file()
    for name in ("dlpack", "nanobind", "robin-map", "xsimd"):
        licence = metadata.distribution("legato").read_text(f"licenses/licenses/{name}.txt") or ""
        assert "Copyright" in licence and "warranties" in licence.lower(), f"the licence of {name} is missing"
    command = Path(sys.executable).with_name("legato")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.py").write_text(PROGRAM)
        subprocess.run([command, "run", "--report", "report.html", "program.py"], cwd=folder, check=True)
        assert "swish" in Path(folder, "report.html").read_text()
    subprocess.run([command, "info"], check=True)
    print("The wheel works.")
