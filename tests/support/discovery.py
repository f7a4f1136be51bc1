from importlib import import_module
from pkgutil import iter_modules


def import_all(package):
    return [import_module(f"{package}.{found.name}") for found in iter_modules(import_module(package).__path__)]
