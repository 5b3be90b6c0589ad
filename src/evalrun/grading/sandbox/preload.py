"""The modules that the fork server imports once, so that no program pays for them or fails for lack of them."""

import contextlib
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

NOT_PRELOADED = "cannot be imported where the kernel lacks Landlock"

# Spack and Nix keep the C libraries behind these in folders of their own, which a program cannot read.
_LINKED = "binascii ctypes decimal zlib"
_STANDARD = """
    __future__ _strptime abc array ast atexit base64 binascii bisect calendar cmath codecs collections.abc
    concurrent.futures.thread contextlib copy csv ctypes dataclasses datetime decimal difflib doctest encodings.ascii
    encodings.latin_1 encodings.utf_8_sig enum faulthandler fcntl fileinput fnmatch fractions functools gc graphlib
    hashlib heapq inspect itertools keyword locale logging math mmap numbers operator pathlib pickle platform pprint
    queue random re resource secrets select signal statistics string struct textwrap threading time timeit traceback
    types typing unicodedata unittest uuid warnings weakref zlib numpy.fft numpy.linalg numpy.ma numpy.polynomial
    numpy.random
"""


def packages(names: Sequence[str]) -> list[Path]:
    """Import the packages that programs may count on, and return their folders."""
    _import_all(_LINKED)
    return [Path(importlib.import_module(name).__path__[0]) for name in names]


def instead_of_files() -> None:
    """For programs that can open no file: import all that they are likely to want, and make a miss recognisable."""
    _import_all(_STANDARD)
    # A failed search makes the import system list, and remember, every folder of sys.path.
    PathFinder.find_spec("no such module")
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _OutOfReach())


def _import_all(names: str) -> None:
    for name in names.split():
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


class _OutOfReach:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if path is None:
            installed = PathFinder.find_spec(name) is not None
        else:
            stems = [Path(folder, name.rpartition(".")[2]) for folder in path]
            installed = any(stem.exists() or stem.with_suffix(".py").exists() for stem in stems)
        if installed:
            raise ImportError(f"{name} {NOT_PRELOADED}")
        return None
