"""Every setting, validated once. Flags win over QA_NODE_* variables, and those over the TOML file."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from qa_node.errors import UsageError


class Peer(NamedTuple):
    ae_title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(.+)@\[?([^\s@\[\]]+)\]?:(\d{1,5})", text.strip())
        if not match or not 0 < int(match[3]) < 65536:
            raise ValueError(f"{text!r} is not AET@HOST:PORT, as in PACS@192.0.2.7:104")
        return cls(_ae_title(match[1]), match[2], int(match[3]))


def _ae_title(text: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", text.strip()):
        raise ValueError(f"{text!r} is not an AE title: 1 to 16 ASCII characters, no backslash")
    return text.strip()


def _peer(text: str) -> str:
    Peer.parse(text)
    return text


class Choice(BaseModel):
    """Picks one volume: `index` counts, in time order, through all volumes of the series that match."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    description: str = "*"
    series_number: int | None = None
    index: int = Field(0, ge=0)


class Rule(BaseModel):
    """A site's own choice of phases, for the studies that match all its patterns (`*` and `?`, any letter case)."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    sender: str = "*"
    scanner: str = "*"
    description: str = "*"
    pre: Choice
    post: Choice

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if self.pre == self.post:
            raise ValueError("pre and post pick the same volume; give post another description or index")
        return self


Port = Annotated[int, Field(gt=0, lt=65536)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="QA_NODE_", env_ignore_empty=True, extra="forbid", frozen=True)

    model: Path | None = None
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    false_alarm_rate: float = Field(0.01, gt=0, lt=1)
    rules: tuple[Rule, ...] = ()

    data: Path | None = None
    host: str = "127.0.0.1"
    port: Port = 11112
    ae_title: Annotated[str, AfterValidator(_ae_title)] = "QA_NODE"
    forward: Annotated[str, AfterValidator(_peer)] | None = None
    forward_scope: Literal["breast-mr", "all"] = "breast-mr"
    idle_seconds: float = Field(60, gt=0)
    pair_wait_seconds: float = Field(1800, ge=0)
    ui_port: Port = 4200

    @classmethod
    def load(cls, config: Path | None = None, **flags: Any) -> Self:
        try:
            from_file = tomllib.loads(config.read_text(encoding="utf-8-sig")) if config else {}
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot read the settings file {config}: {error}") from None
        given = {name: value for name, value in flags.items() if value is not None}
        try:
            return cls(
                **{name.replace("-", "_"): v for name, v in from_file.items()} | EnvSettingsSource(cls)() | given
            )
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))} = {e['input']!r}: {e['msg']}" for e in error.errors())
            raise UsageError(f"wrong setting: {'; '.join(problems)}") from None
        except ValueError as error:
            raise UsageError(f"wrong setting: {error}") from None

    def data_folder(self) -> Path:
        if self.data is None:
            raise UsageError("name the node's folder with --data, QA_NODE_DATA or `data` in the settings file")
        return self.data
