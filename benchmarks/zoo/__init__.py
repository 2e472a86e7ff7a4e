"""The model zoo: real architectures, unchanged, at changing input sizes. `scripts/zoo` runs it."""
