"""Ablations over several seeds, built on `ebm.sweep`."""
