"""Every setting of qa-node, validated in one place. deploy/qa-node.toml explains each one."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from qa_node.errors import UsageError
from qa_node.runtime.addresses import ANY, Peer, Sender, ae_title, is_loopback


def _peer(text: str) -> str:
    Peer.parse(text)
    return text


def _senders(value: object) -> object:
    """Checks a list of senders. It may also be one text with commas, as in an environment variable."""
    entries = value.split(",") if isinstance(value, str) else value
    if not isinstance(entries, list | tuple):
        return value
    entries = [ANY if str(entry).strip().lower() == ANY else str(entry).strip() for entry in entries]
    for entry in set(entries) - {ANY}:
        Sender.parse(entry)
    return entries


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


def _file_pattern(text: str) -> str:
    if text.count("{case}") > 1 or text.count("{n}") > 1 or text.count("*") > 2:
        raise ValueError("use {case} and {n} at most once, and * at most twice")
    return text


FilePattern = Annotated[str, AfterValidator(_file_pattern)]


class FileNames(BaseModel):
    """Your own names of volume files, without their ending. `{case}` names the study, and `{n}` counts its phases."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    pre: FilePattern | None = None
    post: FilePattern | None = None
    subtraction: FilePattern | None = None


class Tls(BaseModel):
    """The PEM files for mutual TLS. `authority` is the certificate that signs those of the peers."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    certificate: Path
    key: Path
    authority: Path
    incoming: bool = True
    outgoing: bool = True


class Site(BaseModel):
    """The name and the model for the studies of one sender."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    label: str | None = None
    model: Path | None = None


AeTitle = Annotated[str, AfterValidator(ae_title)]
Port = Annotated[int, Field(gt=0, lt=65536)]


class Settings(BaseSettings):
    """The settings of all commands. Make them with `load`."""

    model_config = SettingsConfigDict(env_prefix="QA_NODE_", env_ignore_empty=True, extra="forbid", frozen=True)

    model: Annotated[Path, AfterValidator(lambda path: path.absolute())] | None = None
    profile: str = "default"
    id_key: str | None = Field(None, min_length=16, repr=False)
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    false_alarm_rate: float = Field(0.01, gt=0, lt=1)
    false_discovery_rate: float = Field(0.1, gt=0, lt=1)
    rules: tuple[Rule, ...] = ()
    file_names: FileNames = FileNames()
    dask_scheduler: str | None = None

    data: Path | None = None
    host: str = "127.0.0.1"
    port: Port = 11112
    ae_title: AeTitle = "QA_NODE"
    forward: Annotated[str, AfterValidator(_peer)] | None = None
    forward_scope: Literal["breast-mr", "all"] = "breast-mr"
    idle_seconds: float = Field(60, gt=0)
    pair_wait_seconds: float = Field(1800, ge=0)
    secondary_capture: bool = False
    senders: dict[str, Site] = {}

    allow: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_senders)] = ()
    tls: Tls | None = None
    max_associations: int = Field(32, gt=0)
    max_instance_mb: float = Field(4000, gt=0, le=4000)
    network_timeout_seconds: float = Field(60, gt=0)
    min_free_gb: float = Field(1, ge=0)
    retention_days: float | None = Field(None, ge=0)
    study_timeout_seconds: float = Field(900, gt=0)
    worker_memory_gb: float | None = Field(None, gt=0)

    ui_host: str = "127.0.0.1"
    ui_port: Port = 4200
    ui_auth: str | None = Field(None, repr=False)
    http_host: str = "127.0.0.1"
    http_port: Port | None = None

    @classmethod
    def load(cls, config: Path | None = None, **flags: Any) -> Self:
        """Returns the settings. `flags` win over QA_NODE_* variables, and those over the TOML file `config`.

        A flag whose value is None counts as not given. A wrong value raises UsageError.
        """
        try:
            from_file = tomllib.loads(config.read_text(encoding="utf-8-sig")) if config else {}
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot read the settings file {config}: {error}") from None
        from_file = {name.replace("-", "_"): value for name, value in from_file.items()}
        from_flags = {name: value for name, value in flags.items() if value is not None}
        try:
            return cls(**from_file | EnvSettingsSource(cls)() | from_flags)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))} = {e['input']!r}: {e['msg']}" for e in error.errors())
            raise UsageError(f"wrong setting: {'; '.join(problems)}") from None
        except ValueError as error:
            raise UsageError(f"wrong setting: {error}") from None

    def data_folder(self) -> Path:
        """Returns the node's folder. Raises UsageError if none is set."""
        if self.data is None:
            raise UsageError("name the node's folder with --data, QA_NODE_DATA or `data` in the settings file")
        return self.data

    @property
    def max_instance_bytes(self) -> int:
        """`max_instance_mb` in bytes."""
        return round(self.max_instance_mb * 1e6)

    @property
    def min_free_bytes(self) -> int:
        """`min_free_gb` in bytes."""
        return round(self.min_free_gb * 1e9)

    def site_of(self, sender: str) -> Site:
        """Returns the label and the model for the studies from the AE title `sender`."""
        site = self.senders.get(sender, Site())
        return Site(label=site.label, model=site.model or self.model)

    def model_paths(self) -> list[Path | None]:
        """Returns the folder of each model that the node may need. None stands for the built-in checks alone."""
        return list(dict.fromkeys([self.model, *(self.site_of(sender).model for sender in self.senders)]))

    def check_exposure(self) -> None:
        """Raises UsageError if the node or Prefect's UI would be open to the network without access control."""
        if not is_loopback(self.host) and not self.allow:
            raise UsageError(f"to listen on {self.host}, name the senders with --allow AET@ADDRESS, or say --allow any")
        user, _, password = (self.ui_auth or "").partition(":")
        needs_password = self.ui_auth or not is_loopback(self.ui_host)
        if needs_password and not (user and password):
            raise UsageError(f"to show the Prefect UI on {self.ui_host}, set QA_NODE_UI_AUTH to user:password")
