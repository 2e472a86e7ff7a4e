"""First-call time and steady speed-up over eager, for Legato and its peers. Run it with `scripts/benchmark`."""
