"""Gradient estimators, and the trainer that joins one to an optimiser."""
