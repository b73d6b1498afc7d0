"""Constructors of models, and functions in each model's own terms."""
