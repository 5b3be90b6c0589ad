"""For evalrun's own child processes, which begin by importing a large library."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def long_import() -> Iterator[None]:
    """What it makes lives as long as the process, and searching that for garbage takes a fifth of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
