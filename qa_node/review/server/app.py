"""The addresses that the served page calls, and their answers. page/served/ holds the calling side."""

import json
import sqlite3
import threading
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from qa_node.cohort.audit import Audit, Entry
from qa_node.errors import UsageError
from qa_node.node.worklist import StudyStatus, Worklist
from qa_node.review.decisions import Decision, utc_text
from qa_node.review.html import page_html
from qa_node.review.page_data import page_data, shareable_study
from qa_node.review.server.cache import ImageCache
from qa_node.review.server.sources import Source, Unavailable
from qa_node.runtime.failures import log_failure
from qa_node.taxonomy import NotAssessable

MAX_BODY_BYTES = 2**20
WORKLIST_ROWS = 200


class _SentDecision(BaseModel):
    """A Decision as the page sends it."""

    id: str = Field(max_length=100)
    decision: Literal["accept", "reject", "undo", ""]
    note: str = Field(max_length=500)
    decided_at: AwareDatetime
    fingerprint: str = Field(max_length=100)
    reviewer: str = Field(max_length=100)
    applies_to: Literal["", "left", "right", "duplicate"]
    settles: bool

    def to_decision(self) -> Decision:
        return Decision(**self.model_dump())._replace(decided_at=utc_text(self.decided_at))


class _SentAction(BaseModel):
    by: str = Field(max_length=100)
    reason: str = Field(max_length=500)


def make_app(source: Source) -> Starlette:
    """The application that serves `source`. It checks no token; wrap it in a Guard."""
    api = _Api(source)
    series = "/studies/{study}/series/{series:int}"
    routes = [
        _route("GET", "/", api.page),
        _route("GET", "/decisions", api.decisions),
        _route("POST", "/decisions", api.add_decisions),
        _route("GET", "/studies/{study}", api.study),
        _route("GET", "/studies/{study}/picture", api.picture),
        _route("GET", "/studies/{study}/series", api.series_names),
        _route("GET", series, api.series),
        _route("GET", series + "/images/{index:int}/window", api.window),
        _route("GET", series + "/{kind}/{index:int}/{axis:int}/{position:int}", api.slice),
        _route("GET", series + "/{kind}/{index:int}/{axis:int}/mip", api.slice),
    ]
    if source.worklist:
        routes += [_route("GET", "/worklist", api.worklist), _route("POST", "/worklist/{study}/{action}", api.act)]
    return Starlette(routes=routes)


def _route(method: str, path: str, answer: Callable[[Request], Response]) -> Route:
    """`answer` runs in a thread, and finds the body in `request.state.body`. Each failure becomes one sentence."""

    async def endpoint(request: Request) -> Response:
        request.state.body = b""
        async for chunk in request.stream():
            request.state.body += chunk
            if len(request.state.body) > MAX_BODY_BYTES:
                return PlainTextResponse(f"The request is larger than the limit of {MAX_BODY_BYTES} bytes.", 413)
        try:
            return await run_in_threadpool(answer, request)
        except Unavailable as error:
            return PlainTextResponse(str(error), 404)
        except NotAssessable as error:
            return PlainTextResponse(error.finding.message, 409)
        except (UsageError, OSError, sqlite3.OperationalError) as error:
            return PlainTextResponse(f"That did not work: {error}.", 409)
        except ValidationError:
            return PlainTextResponse("The server cannot read this request.", 400)
        except Exception as error:  # its text may quote a patient's data, so only its kind and place are logged
            log_failure(f"{method} {path}", error)
            return PlainTextResponse(f"The server failed ({type(error).__name__}). Its log tells where.", 500)

    return Route(path, endpoint, methods=[method])


class _Api:
    """One method for each address. `make_app` lists which."""

    def __init__(self, source: Source) -> None:
        self._source, self._images = source, ImageCache(source.images)
        self._page_lock = threading.Lock()
        self._audit: Audit | None = None  # the one from which `_data` was made
        self._data: dict[str, Any] = {}

    def page(self, request: Request) -> Response:
        with self._page_lock:
            audit = self._source.audit()
            if audit is not self._audit:
                self._audit, self._data = audit, page_data(audit, self._private_study)
                self._images.forget(*(entry.assessment.id for entry in audit.entries))
        # The page counts these, and then asks for the ones after them. So they must be all that the log holds.
        decisions = [each._asdict() for each in self._source.decisions.read()]
        served = {"served": True, "has_worklist": self._source.worklist is not None, "decisions": decisions}
        return HTMLResponse(page_html(self._data | served))

    def _private_study(self, entry: Entry) -> dict[str, Any]:
        """The study with its path, its UID and its date, and with file names left in its messages."""
        study_id, date = entry.assessment.id, entry.details.date
        has_picture = entry.details.has_picture or self._source.picture(study_id).exists()
        with_full_messages = entry._replace(details=replace(entry.details, public_wording={}))
        return shareable_study(with_full_messages) | {
            "source": entry.assessment.source,
            "study_uid": entry.assessment.study_uid,
            "date": f"{date[:4]}-{date[4:6]}-{date[6:]}" if len(date) == 8 else None,
            "picture": f"studies/{study_id}/picture" if has_picture else None,
        }

    def decisions(self, request: Request) -> Response:
        skip = TypeAdapter(int).validate_python(request.query_params.get("skip", 0))
        return _json([each._asdict() for each in self._source.decisions.read(skip)])

    def add_decisions(self, request: Request) -> Response:
        sent = TypeAdapter(list[_SentDecision]).validate_json(request.state.body)
        self._source.decisions.add(each.to_decision() for each in sent)
        return Response(status_code=204)

    def study(self, request: Request) -> Response:
        self._images.forget(request.path_params["study"])
        return _json(self._private_study(self._source.entry(request.path_params["study"])))

    def picture(self, request: Request) -> Response:
        entry = self._source.entry(request.path_params["study"])
        return Response(self._source.picture(entry.assessment.id).read_bytes(), media_type="image/jpeg")

    def series_names(self, request: Request) -> Response:
        study_id = request.path_params["study"]
        images = self._images.get(study_id)
        series = images.series
        sides = [finding.side for finding in self._source.entry(study_id).assessment.findings]
        # Where each breast has its own scan, the viewer opens the one with the first finding.
        first = next((n for side in sides for n, each in enumerate(series) if each.scan and side in each.scan.sides), 0)
        return _json(images.names() | {"first": first})

    def series(self, request: Request) -> Response:
        images = self._images.get(request.path_params["study"])
        return _json(_in_range(images.describe, request.path_params["series"], request.url.path.lstrip("/")))

    def window(self, request: Request) -> Response:
        images = self._images.get(request.path_params["study"])
        return _json(_in_range(images.window, request.path_params["series"], request.path_params["index"]))

    def slice(self, request: Request) -> Response:
        images = self._images.get(request.path_params["study"])
        where = [request.path_params.get(name) for name in ("series", "kind", "index", "axis", "position")]
        return Response(_in_range(images.slice, *where), media_type="application/octet-stream")

    @property
    def _worklist(self) -> Worklist:
        assert self._source.worklist
        return self._source.worklist

    def worklist(self, request: Request) -> Response:
        """The newest studies whose id or accession number holds the text `search`, without their reports.

        With `show=attention`, only those that wait for a person or have a delivery error.
        """
        text, show = request.query_params.get("search", "").strip().casefold(), request.query_params.get("show")
        studies = [
            each
            for each in reversed(self._worklist.studies())
            if text in f"{each.id} {each.accession or ''}".casefold()
            and (show != "attention" or _needs_attention(each))
        ]
        rows = [asdict(each) | {"report": None} for each in studies[:WORKLIST_ROWS]]
        return _json({"total": len(studies), "studies": rows})

    def act(self, request: Request) -> Response:
        study, action = request.path_params["study"], request.path_params["action"]
        sent, worklist = _SentAction.model_validate_json(request.state.body), self._worklist
        actions: dict[str, Callable[[str], object]] = {
            "release": lambda study: worklist.release(study, by=sent.by, reason=sent.reason),
            "retry": worklist.retry,
            "complete": worklist.complete,
            "discard": worklist.discard,
        }
        if action not in actions:
            raise Unavailable("There is no such action.")
        actions[action](study)
        return Response(status_code=204)


def _needs_attention(study: StudyStatus) -> bool:
    is_held = "release" in study.actions or study.state in ("held", "failed", "waiting")
    return is_held or bool(study.delivery_error)


def _in_range(function: Callable[..., Any], *indices: Any) -> Any:
    try:
        return function(*indices)
    except IndexError:
        raise Unavailable("The study has no such image.") from None


def _json(content: object) -> Response:
    """Unlike Starlette's JSONResponse, this can send a file name that is not valid Unicode."""
    return Response(json.dumps(content), media_type="application/json")
