"""Where the presets and task files are: inside the package in a wheel, at the top level in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent.parent

CONF_DIR = _ROOT / "conf"
TASKS_DIR = _ROOT / "tasks"
