"""The addresses that the served page calls, and their answers. page/served/ holds the calling side."""

import threading
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from qa_node.cohort.audit import Audit, AuditEntry
from qa_node.node.worklist import MAX_TEXT
from qa_node.reports.output import RESULTS
from qa_node.review.decision_log import take_decisions
from qa_node.review.decisions import Decision, utc_text
from qa_node.review.html import page_html
from qa_node.review.page_data import page_data, shareable_study
from qa_node.review.server.routes import ViewerApi, route
from qa_node.review.server.sources import NotServable, ReviewSource
from qa_node.review.server.standings import Standings
from qa_node.review.server.worklist import worklist_data, worklist_routes
from qa_node.runtime.identifiers import short_hash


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
    viewer = ViewerApi(source.images)
    api = _Api(source, viewer)
    routes = [
        route("GET", "/", api.page),
        route("GET", "/review", api.review),
        route("POST", "/decisions", api.add_decisions),
        route("GET", "/studies/{study}", api.study),
        route("GET", "/studies/{study}/picture", api.picture),
        *viewer.routes,
    ]
    if source.worklist:
        routes += worklist_routes(source.worklist)
    return Starlette(routes=routes)


class _Api:
    """One method for each address. `make_app` lists which."""

    def __init__(self, source: ReviewSource, viewer: ViewerApi) -> None:
        self._source, self._viewer = source, viewer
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
                self._viewer.forget()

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

    def _private_study(self, entry: AuditEntry) -> dict[str, Any]:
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

    def review(self, request: Request) -> dict[str, Any]:
        """The decisions after the first `skip` and, if there are any, the standings of all studies."""
        if request.query_params.get("results", "") != self._source.stamp():
            raise NotServable("The results have been written again. Reload the page.")
        skip = TypeAdapter(int).validate_python(request.query_params.get("skip", 0))
        decisions = self._source.decisions.read()  # only once, so that the standings are those of these decisions
        new = [each._asdict() for each in decisions[skip:]]
        standings = self._standings.of(decisions) if new else {}
        return {"decisions": new, "total": len(decisions), "standings": standings}

    def add_decisions(self, request: Request) -> Response:
        sent = TypeAdapter(list[_SentDecision]).validate_json(request.state.body)
        self._source.decisions.add(each.to_decision() for each in sent)
        return Response(status_code=204)

    def study(self, request: Request, study: str) -> dict[str, Any]:
        self._viewer.forget()
        entry = self._source.entry(study)
        self._standings.add(entry.to_json())
        standing = self._standings.of(self._source.decisions.read())[entry.assessment.id]
        return {"study": self._private_study(entry), "standing": standing}

    def picture(self, request: Request, study: str) -> Response:
        path = self._source.picture(self._source.entry(study).assessment.id)
        return Response(path.read_bytes(), media_type="image/jpeg")
