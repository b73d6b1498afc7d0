"""Hopfield networks, Boltzmann machines and tempering, against known results."""
