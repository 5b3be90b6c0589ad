"""The `sampling.*` settings."""

from pydantic import Field, PositiveInt

from evalrun.config.section import Section


class SamplingSettings(Section):
    """Only settings under which a paused sample continues as it would have gone on.

    Presence and frequency penalties, stop strings and min_tokens treat prompt and output differently, and a
    continued sample's earlier output is part of its prompt. The repetition penalty covers both alike.
    """

    max_new_tokens: PositiveInt
    temperature: float = Field(ge=0, le=2)
    top_p: float = Field(gt=0, le=1)
    top_k: int = Field(ge=-1)
    min_p: float = Field(ge=0, le=1)
    repetition_penalty: float = Field(gt=0)
    seed: int
