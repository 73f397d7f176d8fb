"""Each module here is a suite. It needs only a function `cases()` that yields `Case`s."""

import importlib
import pkgutil

from bench.case import Case


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def cases(suite: str) -> list[Case]:
    return list(importlib.import_module(f"{__name__}.{suite}").cases())
