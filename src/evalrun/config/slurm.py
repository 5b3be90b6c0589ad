"""The `slurm.*` settings."""

from evalrun.config.section import Section


class SlurmSettings(Section):
    partition: str | None = None
