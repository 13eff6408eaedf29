"""Every setting of qa-node, validated in one place. deploy/qa-node.toml explains each one."""

import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from qa_node.errors import UsageError
from qa_node.runtime.addresses import ANY, Peer, Sender, ae_title, is_loopback
from qa_node.runtime.site_key import MIN_LENGTH
from qa_node.taxonomy import Code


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


def _one_or_more(value: object) -> object:
    """Lets a list be given as one text, as in an environment variable. Entries are separated by line ends."""
    return [line.strip() for line in value.splitlines() if line.strip()] if isinstance(value, str) else value


def _tolerable(code: str) -> str:
    if code not in (known := [*Code, "incomplete_run"]):
        raise ValueError(f"expected one of {', '.join(known)}")
    return code


class _Section(BaseModel):
    """A table of the settings file. An unknown key in it is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Route(_Section):
    """A destination for the images of the studies that pass. A plain AET@HOST:PORT is a route with all defaults."""

    to: Annotated[str, AfterValidator(_peer)]
    name: str | None = None
    tolerate: tuple[Annotated[str, AfterValidator(_tolerable)], ...] = ()
    profile: str | None = None
    series: Literal["all", "dynamic"] = "all"
    tls: bool = True

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        return {"to": value} if isinstance(value, str) else value

    @property
    def label(self) -> str:
        """The name under which the ledger knows the route."""
        return self.name or self.to.strip()

    @property
    def ae_title(self) -> str:
        """The destination's AE title."""
        return Peer.parse(self.to).ae_title


def _distinct_routes(routes: tuple[Route, ...]) -> tuple[Route, ...]:
    if min(len({route.label for route in routes}), len({Peer.parse(route.to) for route in routes})) < len(routes):
        raise ValueError("two routes have the same name or the same destination")
    return routes


class Choice(_Section):
    """Picks one volume: `index` counts, in time order, through all volumes of the series that match."""

    description: str = "*"
    series_number: int | None = None
    index: int = Field(0, ge=0)


class Rule(_Section):
    """A site's own choice of phases, for the studies that match all its patterns (`*` and `?`, any letter case)."""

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


class FileNames(_Section):
    """Your own names of volume files, without their ending. `{case}` names the study, and `{n}` counts its phases."""

    pre: FilePattern | None = None
    post: FilePattern | None = None
    subtraction: FilePattern | None = None


class Tls(_Section):
    """The PEM files for mutual TLS. `authority` is the certificate that signs those of the peers."""

    certificate: Path
    key: Path
    authority: Path
    incoming: bool = True
    outgoing: bool = True


class SiteSettings(_Section):
    """The name and the model for the studies of one sender or scanner."""

    label: str | None = None
    model: Path | None = None


AeTitle = Annotated[str, AfterValidator(ae_title)]
Port = Annotated[int, Field(gt=0, lt=65536)]


def _describe(error: Mapping[str, Any]) -> str:
    """Returns a validation error in one line. The value of a secret is not shown."""
    name = ".".join(map(str, error["loc"]))
    value = "" if name.startswith(("id_key", "notify.", "ui_auth")) else f" = {error['input']!r}"
    return f"{name}{value}: {error['msg']}"


class Settings(BaseSettings):
    """The settings of all commands. Make them with `load`."""

    model_config = SettingsConfigDict(env_prefix="QA_NODE_", env_ignore_empty=True, extra="forbid", frozen=True)

    model: Annotated[Path, AfterValidator(lambda path: path.absolute())] | None = None
    profile: str = "default"
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    batched_model: bool | None = None
    false_alarm_rate: float | None = Field(None, gt=0, lt=1)
    allow_code: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_one_or_more)] = ()
    false_discovery_rate: float = Field(0.1, gt=0, lt=1)
    rules: tuple[Rule, ...] = ()
    file_names: FileNames = FileNames()
    dask_scheduler: str | None = None
    id_key: str | None = Field(None, min_length=MIN_LENGTH, repr=False)

    data: Path | None = None
    host: str = "127.0.0.1"
    port: Port = 11112
    ae_title: AeTitle = "QA_NODE"
    forward: Annotated[str, AfterValidator(_peer)] | None = None
    forward_scope: Literal["breast-mr", "all"] = "breast-mr"
    idle_seconds: float = Field(60, gt=0)
    pair_wait_seconds: float = Field(1800, ge=0)
    secondary_capture: bool = False
    senders: dict[str, SiteSettings] = {}
    scanners: dict[str, SiteSettings] = {}

    route: Annotated[tuple[Route, ...], NoDecode, BeforeValidator(_one_or_more), AfterValidator(_distinct_routes)] = ()
    shadow: bool = False
    hold_days: float = Field(30, ge=0)
    notify: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_one_or_more)] = Field((), repr=False)
    notify_accession: bool = False
    notify_ignore: tuple[Code, ...] = ()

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
            raise UsageError(f"wrong setting: {'; '.join(map(_describe, error.errors()))}") from None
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

    def site_of(self, sender: str, scanner: str | None = None) -> SiteSettings:
        """Returns the label and the model for a study. Those of its scanner win over those of its sender's AE title."""
        matching = [
            site for pattern, site in self.scanners.items() if scanner and fnmatchcase(scanner.lower(), pattern.lower())
        ]
        sites = [*matching[:1], self.senders.get(sender, SiteSettings())]
        label = next((site.label for site in sites if site.label), None)
        return SiteSettings(label=label, model=next((site.model for site in sites if site.model), self.model))

    def model_paths(self) -> list[Path | None]:
        """Returns the folder of each model that the node may need. None stands for the built-in checks alone."""
        sites = (*self.senders.values(), *self.scanners.values())
        return list(dict.fromkeys([self.model, *(site.model for site in sites if site.model)]))

    def check_exposure(self) -> None:
        """Raises UsageError if the node or Prefect's UI would be open to the network without access control."""
        if not is_loopback(self.host) and not self.allow:
            raise UsageError(f"to listen on {self.host}, name the senders with --allow AET@ADDRESS, or say --allow any")
        user, _, password = (self.ui_auth or "").partition(":")
        needs_password = self.ui_auth or not is_loopback(self.ui_host)
        if needs_password and not (user and password):
            raise UsageError(f"to show the Prefect UI on {self.ui_host}, set QA_NODE_UI_AUTH to user:password")
