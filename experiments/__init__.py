"""Reproductions and benchmarks. Run each as `python -m experiments.<name>`."""
