"""The node's worklist as the page shows it. page/served/worklist.js is the calling side."""

from dataclasses import asdict
from typing import Any

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from qa_node.node.worklist import ACTIONS, StudyStatus, Worklist
from qa_node.review.server.routes import route
from qa_node.review.server.sources import NotServable, is_finished

MAX_ROWS = 200


class _SentAction(BaseModel):
    """What the page sends with an action. Only a release uses it."""

    by: str
    reason: str
    seen: str


def worklist_data(worklist: Worklist, show: str = "", find: str = "", open_id: str = "") -> dict[str, Any]:
    """The newest studies whose id or accession number holds the text `find`, and the study with the id `open_id`.

    If `show` is "attention", only those are listed that wait for a person or have a delivery error.
    """
    studies, text = worklist.studies()[::-1], find.strip().casefold()
    listed = [
        each
        for each in studies
        if text in f"{each.id} {each.accession or ''}".casefold() and (show != "attention" or _needs_attention(each))
    ]
    running = "running in shadow mode" if worklist.is_shadow() else "running"
    return {
        "state": running if worklist.is_running() else "stopped",
        "finished": sum(map(is_finished, studies)),
        "total": len(listed),
        "studies": [_row(each) for each in listed[:MAX_ROWS]],
        "open": next((_row(each) for each in studies if each.id == open_id), None),
    }


def worklist_routes(worklist: Worklist) -> list[Route]:
    """The addresses of the list, and of the actions. An action answers with the sentence that its command prints."""

    def listed(request: Request) -> dict[str, Any]:
        return worklist_data(worklist, *(request.query_params.get(name, "") for name in ("show", "find", "open")))

    def act(request: Request, study: str, action: str) -> PlainTextResponse:
        sent = _SentAction.model_validate_json(request.state.body)
        if action not in ACTIONS:
            raise NotServable("There is no such action.")
        return PlainTextResponse(getattr(worklist, action)(study, **(dict(sent) if action == "release" else {})))

    return [route("GET", "/worklist", listed), route("POST", "/worklist/{study}/{action}", act)]


def _row(status: StudyStatus) -> dict[str, Any]:
    return asdict(status) | {"report": None, "faults": list(map(str, status.faults))}


def _needs_attention(study: StudyStatus) -> bool:
    is_held = "release" in study.actions or study.state in ("held", "failed", "waiting")
    return is_held or bool(study.delivery_error)
