"""Markov chains on a network."""
