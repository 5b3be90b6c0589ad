"""The config files on offer: evalrun's own and those of a user's --config-dir."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from evalrun.errors import BadInput, suggest
from evalrun.resources import CONF_DIR

GROUPS = ("model", "task", "hardware", "engine")


@dataclass(frozen=True)
class Presets:
    user_dir: Path | None = None

    @property
    def folders(self) -> tuple[Path, ...]:
        """Hydra takes the first file of a name. A preset that a later release adds must not replace the user's."""
        return (CONF_DIR,) if self.user_dir is None else (self.user_dir, CONF_DIR)

    def check_user_dir(self) -> None:
        if self.user_dir is None:
            return
        if not self.user_dir.is_dir():
            raise BadInput(f"--config-dir {self.user_dir} is not a folder.")
        own, built_in = (folder / "config.yaml" for folder in self.folders)
        if own.is_file() and own.read_bytes() != built_in.read_bytes():
            raise BadInput(f"{own} would hide evalrun's own settings. Rename it, and give that name as --config-name.")

    def is_group(self, name: str) -> bool:
        return bool(name) and any((folder / name).is_dir() for folder in self.folders)

    def names(self, group: str) -> list[str]:
        files = [file for folder in self.folders for file in (folder / group).glob("*.yaml")]
        return sorted({file.stem for file in files if not file.stem.startswith("_")})

    def require(self, group: str, name: str) -> None:
        if name not in self.names(group):
            raise BadInput(f"Unknown {group} {name!r}. {suggest(name, self.names(group))}")

    def model_with_id(self, hub_id: str) -> str | None:
        """The built-in preset of this hub model, which brings its shape, unless a user's has taken its name."""
        for file in sorted((CONF_DIR / "model").glob("*.yaml")):
            if self.user_dir and self.user_dir.resolve() != CONF_DIR and (self.user_dir / "model" / file.name).exists():
                continue
            if str(yaml.safe_load(file.read_text(encoding="utf-8")).get("id")).lower() == hub_id.lower():
                return file.stem
        return None
