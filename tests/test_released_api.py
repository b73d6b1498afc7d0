"""Every name and parameter in the API reference of the released version still exists."""

import inspect
from functools import reduce
from importlib import import_module
from pathlib import Path

import ebm_jax as ebm

SIGNATURES = (Path(__file__).parent / "fixtures/released-api.txt").read_text().splitlines()


def find_incompatibility(signature):
    name, _, parameters = signature.removesuffix(")").partition("(")
    try:
        member = reduce(getattr, name.split("."), ebm)
    except AttributeError:
        return f"{name} is missing"
    expected = [parameter for parameter in parameters.split(", ") if parameter]
    actual = list(inspect.signature(member).parameters) if expected else []
    if [parameter for parameter in actual if parameter in expected] != expected:
        return f"{name} takes {actual}, expected {expected}"
    return None


def test_released_names_and_parameters_exist():
    import_module("ebm_jax.sklearn")
    assert list(filter(None, map(find_incompatibility, SIGNATURES))) == []
