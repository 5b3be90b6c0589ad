import io
import os
import tempfile

import pytest
from rich.console import Console

# Before huggingface_hub is imported, and for every process that a test starts.
_ASSETS = tempfile.TemporaryDirectory(prefix="evalrun-test-assets-")
os.environ["HF_ASSETS_CACHE"] = _ASSETS.name
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def console():
    """What is printed is in `console.file.getvalue()`."""
    return Console(file=io.StringIO(), width=200)
