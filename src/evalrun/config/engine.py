"""The `engine` group."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from evalrun.config.duration import Seconds
from evalrun.config.section import Section
from evalrun.errors import BadInput


def _server_root(url: str) -> str:
    parts = urlsplit(url if "://" in url else f"http://{url}")
    if "@" in parts.netloc or parts.query:
        raise BadInput("engine.url is stored with the run, so it may hold no key. Put the key in VLLM_API_KEY.")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give an address such as http://localhost:8000")
    path = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat").removesuffix("/v1")
    return f"{parts.scheme}://{parts.netloc}{path}"


class EngineSettings(Section):
    name: Literal["vllm", "server"]
    stall_seconds: PositiveFloat
    """An engine that has work and says nothing for this long is taken to hang."""
    url: Annotated[str, AfterValidator(_server_root)] | None = None
    served_name: str | None = None
    """The server's name for the model, where it shows nothing of the model's id."""
    key_variable: str = "VLLM_API_KEY"
    concurrency: int | None = Field(default=None, ge=1, le=4096)
    """The most samples at the server at once."""
    wait: Seconds = 1200
    """For a server that is loading or restarting."""

    @model_validator(mode="after")
    def _a_url_goes_with_a_server(self) -> Self:
        if self.name == "server" and self.url is None:
            raise BadInput("engine=server needs the server's address. Add engine.url=http://localhost:8000.")
        if self.name != "server" and (self.url or self.served_name or self.concurrency):
            raise BadInput("engine.url, served_name and concurrency are for a running server. Add engine=server.")
        return self
