"""Data readers and writers, model files and run directories."""

from pkgutil import iter_modules

import lazy_loader

# The top-level stub exports submodules, which lazy_loader looks up as attributes.
__getattr__ = lazy_loader.attach(__name__, [module.name for module in iter_modules(__path__)])[0]
