"""Each module here is a suite. It needs only a function `cases()` that yields `Case`s.

One that has FBGEMM as a peer sets `FBGEMM` to "optional" or "required".
"""

import importlib
import pkgutil
from types import ModuleType

from bench.case import Case


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def load(suite: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{suite}")


def cases(suite: str) -> list[Case]:
    return list(load(suite).cases())


def uses_fbgemm(suite: str) -> bool:
    return hasattr(load(suite), "FBGEMM")


def needs_fbgemm(suite: str) -> bool:
    return uses_fbgemm(suite) and load(suite).FBGEMM == "required"
