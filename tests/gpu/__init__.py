"""The conformance of the back ends on a GPU, which `scripts/check-gpu` runs."""
