"""The `legato` command."""
