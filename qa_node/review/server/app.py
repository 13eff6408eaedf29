"""The addresses that the served page calls, and their answers. page/served/ holds the calling side."""

import json
import sqlite3
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from qa_node.cohort.audit import Audit, Entry
from qa_node.errors import UsageError
from qa_node.node.worklist import MAX_TEXT
from qa_node.reports.output import RESULTS
from qa_node.review.decision_log import take_decisions
from qa_node.review.decisions import Decision, utc_text
from qa_node.review.html import page_html
from qa_node.review.page_data import page_data, shareable_study
from qa_node.review.server.cache import ImageCache
from qa_node.review.server.sources import NotServable, ReviewSource
from qa_node.review.server.standings import Standings
from qa_node.review.server.worklist import SentAction, act, worklist_data
from qa_node.runtime.failures import log_failure
from qa_node.runtime.identifiers import short_hash
from qa_node.taxonomy import NotAssessable

MAX_BODY_BYTES = 2**20


class _SentDecision(BaseModel):
    """A Decision as the page sends it."""

    id: str = Field(max_length=100)
    decision: Literal["accept", "repair", "reject", "undo", "revert", ""]
    note: str  # one from a typed table may be longer than the page lets a reviewer type
    decided_at: AwareDatetime
    fingerprint: str = Field(max_length=100)
    reviewer: str = Field(max_length=100)
    applies_to: str = Field(pattern=r"^(|left|right|duplicate|[\d-]{10}T[\d:.]{12}Z)$")  # a time is for "revert"
    settles: bool

    def to_decision(self) -> Decision:
        return Decision(**self.model_dump())._replace(decided_at=utc_text(self.decided_at))


def make_app(source: ReviewSource) -> Starlette:
    """The application that serves `source`. It checks no token; wrap it in a Guard."""
    images = ImageCache(source.images)
    api = _Api(source, images)
    routes = [
        route("GET", "/", api.page),
        route("GET", "/review", api.review),
        route("POST", "/decisions", api.add_decisions),
        route("GET", "/studies/{study}", api.study),
        route("GET", "/studies/{study}/picture", api.picture),
        *image_routes(images),
    ]
    if source.worklist:
        routes += [route("GET", "/worklist", api.worklist), route("POST", "/worklist/{study}/{action}", api.act)]
    return Starlette(routes=routes)


def image_routes(images: ImageCache) -> list[Route]:
    """The addresses that the viewer calls."""

    def names(request: Request) -> Response:
        return _json(images.get(request.path_params["study"]).names())

    def describe(request: Request) -> Response:
        study = images.get(request.path_params["study"])
        return _json(_in_range(study.describe, request.path_params["series"], request.url.path.lstrip("/")))

    def window(request: Request) -> Response:
        study = images.get(request.path_params["study"])
        return _json(_in_range(study.window, request.path_params["series"], request.path_params["index"]))

    def one_slice(request: Request) -> Response:
        study = images.get(request.path_params["study"])
        where = [request.path_params.get(name) for name in ("series", "kind", "index", "axis", "position")]
        return Response(_in_range(study.slice, *where), media_type="application/octet-stream")

    series = "/studies/{study}/series/{series:int}"
    return [
        route("GET", "/studies/{study}/series", names),
        route("GET", series, describe),
        route("GET", series + "/images/{index:int}/window", window),
        route("GET", series + "/{kind}/{index:int}/{axis:int}/{position:int}", one_slice),
        route("GET", series + "/{kind}/{index:int}/{axis:int}/mip", one_slice),
    ]


def route(method: str, path: str, answer: Callable[[Request], Response]) -> Route:
    """`answer` runs in a thread, and finds the body in `request.state.body`. Each failure becomes one sentence."""

    async def endpoint(request: Request) -> Response:
        request.state.body = b""
        async for chunk in request.stream():
            request.state.body += chunk
            if len(request.state.body) > MAX_BODY_BYTES:
                return PlainTextResponse(f"The request is larger than the limit of {MAX_BODY_BYTES} bytes.", 413)
        try:
            return await run_in_threadpool(answer, request)
        except NotServable as error:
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

    def __init__(self, source: ReviewSource, images: ImageCache) -> None:
        self._source, self._images = source, images
        self._page_lock = threading.Lock()
        self._audit: Audit | None = None  # the one from which `_data` and `_standings` were made
        self._update()

    def _update(self) -> None:
        with self._page_lock:
            audit = self._source.audit()
            if audit is not self._audit:
                results = self._source.folder / RESULTS
                made = datetime.fromtimestamp(results.stat().st_mtime) if results.exists() else datetime.now()
                self._data, self._standings = page_data(audit, self._private_study, made), Standings(audit)
                self._audit = audit
                self._images.forget(*(entry.assessment.id for entry in audit.entries))

    def page(self, request: Request) -> Response:
        source, stamp = self._source, self._source.stamp()
        take_decisions(source.folder)  # it stores the rows of a decisions.csv in the folder, as `export` will
        self._update()
        served: dict[str, Any] = {"served": True, "results": stamp, "folder": short_hash(str(source.folder.resolve()))}
        if source.worklist:
            served |= {"worklist": worklist_data(source.worklist), "max_reason": MAX_TEXT}
        decisions = source.decisions.read()
        review = {"decisions": [each._asdict() for each in decisions], "standings": self._standings.of(decisions)}
        return HTMLResponse(page_html(self._data | served | review))

    def _private_study(self, entry: Entry) -> dict[str, Any]:
        """The study with its path, its UID and its date, and with file names left in its messages."""
        study_id, date = entry.assessment.id, entry.details.date
        has_picture = entry.details.has_picture or self._source.picture(study_id).exists()
        with_full_messages = entry._replace(details=replace(entry.details, public_wording={}))
        return shareable_study(with_full_messages) | {
            "name": None if self._source.worklist else "/".join(Path(entry.assessment.source).parts[-2:]),
            "source": entry.assessment.source,
            "study_uid": entry.assessment.study_uid,
            "date": f"{date[:4]}-{date[4:6]}-{date[6:]}" if len(date) == 8 else None,
            "picture": f"studies/{study_id}/picture" if has_picture else None,
        }

    def review(self, request: Request) -> Response:
        """The decisions after the first `skip` and, if there are any, the standings of all studies."""
        if request.query_params.get("results", "") != self._source.stamp():
            raise NotServable("The results have been written again. Reload the page.")
        skip = TypeAdapter(int).validate_python(request.query_params.get("skip", 0))
        decisions = self._source.decisions.read()  # only once, so that the standings are those of these decisions
        new = [each._asdict() for each in decisions[skip:]]
        standings = self._standings.of(decisions) if new else {}
        return _json({"decisions": new, "total": len(decisions), "standings": standings})

    def add_decisions(self, request: Request) -> Response:
        sent = TypeAdapter(list[_SentDecision]).validate_json(request.state.body)
        self._source.decisions.add(each.to_decision() for each in sent)
        return Response(status_code=204)

    def study(self, request: Request) -> Response:
        self._images.forget(request.path_params["study"])
        entry = self._source.entry(request.path_params["study"])
        self._standings.add(entry.to_json())
        standing = self._standings.of(self._source.decisions.read())[entry.assessment.id]
        return _json({"study": self._private_study(entry), "standing": standing})

    def picture(self, request: Request) -> Response:
        entry = self._source.entry(request.path_params["study"])
        return Response(self._source.picture(entry.assessment.id).read_bytes(), media_type="image/jpeg")

    def worklist(self, request: Request) -> Response:
        assert self._source.worklist
        show, find, open_id = (request.query_params.get(name, "") for name in ("show", "find", "open"))
        return _json(worklist_data(self._source.worklist, show, find, open_id))

    def act(self, request: Request) -> Response:
        assert self._source.worklist
        sent = SentAction.model_validate_json(request.state.body)
        return PlainTextResponse(act(self._source.worklist, **request.path_params, sent=sent))


def _in_range(function: Callable[..., Any], *indices: Any) -> Any:
    try:
        return function(*indices)
    except IndexError:
        raise NotServable("The study has no such image.") from None


def _json(content: object) -> Response:
    """Unlike Starlette's JSONResponse, this can send a file name that is not valid Unicode."""
    return Response(json.dumps(content), media_type="application/json")
