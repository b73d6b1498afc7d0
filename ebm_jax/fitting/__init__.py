"""`fit`: the training loop, batching, validation, stages and history."""
