"""The `ebm-jax` command: parse, call, print."""
