"""Each guard of the product, and the edit that removes it. Every module here has a tuple MUTANTS."""

from importlib import import_module
from pkgutil import iter_modules

MUTANTS = tuple(
    mutant for each in iter_modules(__path__) for mutant in import_module(f"{__name__}.{each.name}").MUTANTS
)
