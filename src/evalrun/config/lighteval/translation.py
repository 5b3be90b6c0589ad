"""What a translation collects."""

from dataclasses import dataclass, field


@dataclass
class Translation:
    settings: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Whatever is not done as lighteval would do it."""

    @property
    def overrides(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.settings.items()]

    def set(self, key: str, value: object) -> None:
        self.settings[key] = str(value).lower() if isinstance(value, bool) else str(value)

    def leave(self, name: str, reason: str) -> None:
        """For an option that cannot change a score. One that can is refused instead."""
        self.notes.append(f"{name} is not used: {reason}.")
