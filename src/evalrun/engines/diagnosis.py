"""What went wrong, from a vLLM or lighteval log."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Diagnosis:
    kind: str
    cause: str
    fix: str
    evidence: str

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}"


def diagnose(log: str) -> Diagnosis | None:
    """The root cause of a failure, or None if the log shows none."""
    errors = [line for line in log.splitlines() if "Error: " in line]
    return Diagnosis("unknown_error", errors[0], "", errors[0]) if errors else None
