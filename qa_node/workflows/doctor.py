"""Check whether this machine is ready to run the node. Each check returns what it found, or raises an error."""

import os
import shutil
import socket
import stat
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

from qa_node.errors import UsageError
from qa_node.node.contexts import VERIFICATION
from qa_node.node.folder import DataFolder
from qa_node.node.notifier import Notifier
from qa_node.node.peers import PeerError, calling, tls_context
from qa_node.node.worklist import Worklist
from qa_node.pipeline.model import Model
from qa_node.quality.profile import load_profile
from qa_node.settings import Route, Settings


class Diagnosis(NamedTuple):
    """The outcome of one check. `text` says what was found, or what is wrong."""

    name: str
    ok: bool
    text: str


def check_machine(settings: Settings) -> list[Diagnosis]:
    """Checks the settings, the disk, the ports, the GPU, the models and the destinations.

    If a node is running on the data folder, the settings that it was started with are checked instead.
    """
    if not (settings.data and DataFolder(settings.data).is_in_use()):
        return _check(settings)
    with Worklist(settings.data) as worklist:
        of_node, folder = worklist.node_settings(), worklist.node_working_folder()
    # Whether a model's own code may run in this process is for its user to say.
    own = {"data": settings.data.absolute(), "notify": settings.notify, "allow_code": settings.allow_code}
    running = Settings.model_validate(of_node | own)
    with chdir(folder):
        return [Diagnosis("node", True, "is running; these are its own settings"), *_check(running)]


def _check(settings: Settings) -> list[Diagnosis]:
    ports = {"DICOM": (settings.host, settings.port)}
    if settings.http_port:
        ports["HTTP"] = settings.http_host, settings.http_port
    if not os.environ.get("PREFECT_API_URL"):
        ports["Prefect"] = settings.ui_host, settings.ui_port
    checks: dict[str, Callable[[Settings], str]] = {"settings": _exposure, "disk": _disk}
    for name, (host, port) in ports.items():
        checks[f"{name} port"] = partial(_port, host=host, port=port)
    checks["GPU"] = _device
    for path in settings.model_paths():
        checks[f"model {path or ''}"] = partial(_model, path=path)
    if settings.forward:
        checks[settings.forward] = partial(_echo, destination=settings.forward)
    for route in settings.route:
        checks[f"route {route.label}"] = partial(_route, route=route)
    for number in range(1, len(settings.notify) + 1):
        checks[f"notify URL {number}"] = partial(_notify_url, number=number)
    results = []
    for name, check in checks.items():
        try:
            results.append(Diagnosis(name, True, check(settings)))
        except (UsageError, PeerError) as error:
            results.append(Diagnosis(name, False, str(error)))
    return results


def _exposure(settings: Settings) -> str:
    settings.check_exposure()
    tls = "with TLS" if tls_context(settings, server=True) else "without TLS"
    senders = ", ".join(settings.allow) or "this machine only"
    return f"{settings.ae_title} on {settings.host}, {tls}, for {senders}{'; shadow mode' * settings.shadow}"


def _disk(settings: Settings) -> str:
    root = settings.data_folder().absolute()
    nearest = next(folder for folder in (root, *root.parents) if folder.exists())
    free = shutil.disk_usage(nearest).free
    if not os.access(nearest, os.W_OK):
        raise UsageError(f"{nearest} is not writable")
    if free < settings.min_free_bytes:
        raise UsageError(f"{free / 1e9:.1f} GB free, less than min_free_gb; the node would refuse every image")
    text = f"{free / 1e9:.0f} GB free in {root}"
    if root.exists() and root.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        text += "; serve will make it private"
    if settings.retention_days is None:
        return f"{text}; images are kept for ever; set retention_days"
    return f"{text}; images are kept for {settings.retention_days:g} days"


def _port(settings: Settings, host: str, port: int) -> str:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        if settings.data and DataFolder(settings.data).is_in_use():
            return f"{host}:{port} is taken, and a node is running on the data folder"
        raise UsageError(f"{host}:{port}: {error.strerror}") from None
    return f"{host}:{port} is free"


def _device(settings: Settings) -> str:
    from qa_node.detectors.devices import describe_device

    return describe_device(settings.device)


def _model(settings: Settings, path: Path | None) -> str:
    model = Model.load(path, settings)
    identity = f"{model.identity.name}, digest {model.identity.digest[:12]}."
    return " ".join([identity, *(note.message for note in model.notes())])


def _echo(settings: Settings, destination: str, *, with_tls: bool = True) -> str:
    with calling(destination, settings, [VERIFICATION], with_tls=with_tls) as association:
        if association.send_c_echo().get("Status") != 0:
            raise PeerError("no answer to C-ECHO")
    return "answers C-ECHO"


def _route(settings: Settings, route: Route) -> str:
    if route.profile:
        load_profile(route.profile)
    return _echo(settings, route.to, with_tls=route.tls)


def _notify_url(settings: Settings, number: int) -> str:
    Notifier(settings.notify[number - 1], number)
    return "is understood; nothing was sent"
