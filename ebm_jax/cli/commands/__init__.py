"""One module per `ebm-jax` command."""
