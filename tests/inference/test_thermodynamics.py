import networkx as nx
import numpy as np
import pytest

import ebm_jax as ebm
from tests import cases, oracle


def compute_expected_quantities(energies, temperature):
    weights = np.exp(-energies.ravel() / temperature)
    p = weights / weights.sum()
    log_z = np.log(weights.sum())
    energy = p @ energies.ravel()
    capacity = p @ (energies.ravel() - energy) ** 2 / temperature**2
    return np.array([log_z, energy, -p @ np.log(p), -temperature * log_z, capacity])


@pytest.mark.parametrize("method", ["exact", "annealing"])
@pytest.mark.parametrize("make", [cases.rbm, lambda rng: cases.machine(rng, "spin", (3, 2), True)])
def test_every_quantity_matches_enumeration(key, rng, make, method):
    model, truth = make(rng)
    values, errors = np.transpose(
        ebm.thermodynamics(key, model, 1.7, method=method, num_samples=2000)
    )
    deviations = abs(values - compute_expected_quantities(truth.energies(), 1.7))
    assert (deviations < oracle.STANDARD_ERRORS * errors + 1e-4).all()
    assert errors.max() < 0.1
    assert errors.all() == (method == "annealing")


def test_ising_lattice_enumerated_in_chunks_matches_reference_values(key):
    model = ebm.boltzmann.from_ising(np.zeros(16), nx.grid_2d_graph(4, 4, periodic=True))
    result = ebm.thermodynamics(key, model, 3.0)
    assert result.log_partition.value == pytest.approx(13.281033, abs=1e-5)
    assert result.internal_energy.value / 16 == pytest.approx(-1.017070, abs=1e-5)
    with pytest.raises(ebm.InputError, match="temperature"):
        ebm.thermodynamics(key, model, -1.0)
