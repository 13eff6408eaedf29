"""The blind mode: the images of a validation's sample, and nothing of what qa-node found in them.

It is an application of its own. So it has no address that answers with a verdict, a score, a measurement or a map.
"""

from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from qa_node.reports.printing import code_title
from qa_node.results import Assessment
from qa_node.review.decision_log import DecisionLog
from qa_node.review.decisions import NO_FINGERPRINT, Decision, utc_text
from qa_node.review.html import blind_page_html
from qa_node.review.ratings import FOLDER, RatingSample
from qa_node.review.server.images import StudyImages
from qa_node.review.server.routes import ViewerApi, route
from qa_node.review.server.sources import NotServable, ReviewSource
from qa_node.taxonomy import GRADES, Code


class _SentRating(BaseModel):
    id: str
    decision: Literal["accept", "reject", ""]  # empty for a note alone
    note: str = Field(max_length=500)
    rater: str = Field(min_length=1, max_length=100)


def make_blind_app(source: ReviewSource, sample: RatingSample) -> Starlette:
    """The application that shows `sample` and stores its ratings. It checks no token; wrap it in a Guard."""
    fingerprints = {entry.assessment.id: entry.details.fingerprint for entry in source.audit().entries}
    drawn = {study: fingerprints[study] or NO_FINGERPRINT for study in sample.studies if study in fingerprints}
    faults = sorted(code_title(code) for code in GRADES if code not in (Code.UNEXPLAINED, Code.PROTOCOL_VIOLATION))

    def check_drawn(study: str) -> None:
        if study not in drawn:
            raise NotServable("This study is not in the sample.")

    def images(study: str) -> StudyImages:
        check_drawn(study)
        try:
            loaded, _ = source.load(study)
        except NotServable:
            raise NotServable("Its files are gone or have changed. Go on to the next study.") from None
        shown = StudyImages(loaded, Assessment(study, "", None), overlays=[])
        # The names and remarks would tell which series qa-node could assess, and what it found wrong with the others.
        shown.series = [replace(each, name=f"Series {n}", remark=None) for n, each in enumerate(shown.series, 1)]
        return shown

    def page(request: Request) -> Response:
        data = {"served": True, "studies": [{"id": study} for study in drawn], "faults": faults, "decisions": []}
        return HTMLResponse(blind_page_html(data))

    def own_ratings(request: Request) -> dict[str, dict[str, str]]:
        rater = request.query_params.get("rater", "").casefold()
        with closing(DecisionLog(source.folder / FOLDER)) as log:
            own = [each for each in log.read() if each.person == rater and each.fingerprint == drawn.get(each.id)]
        ratings = {each.id: each.decision for each in own if each.decision}
        return {"ratings": ratings, "notes": {each.id: each.note for each in own}}

    def add_rating(request: Request) -> Response:
        sent, now = _SentRating.model_validate_json(request.state.body), utc_text(datetime.now(UTC))
        check_drawn(sent.id)
        with closing(DecisionLog(source.folder / FOLDER)) as log:
            log.add([Decision(sent.id, sent.decision, sent.note, now, drawn[sent.id], sent.rater)])
        return Response(status_code=204)

    routes = [route("GET", "/", page), route("GET", "/ratings", own_ratings), route("POST", "/ratings", add_rating)]
    return Starlette(routes=routes + ViewerApi(images).routes)
