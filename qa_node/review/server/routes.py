"""What the usual page and the blind one share: how a request is answered, and the addresses of the viewer."""

import json
import sqlite3
import threading
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from qa_node.errors import UsageError
from qa_node.review.server.images import StudyImages
from qa_node.review.server.sources import NotServable
from qa_node.runtime.failures import log_failure
from qa_node.taxonomy import NotAssessable

MAX_BODY_BYTES = 2**20
# The open study, its two neighbours and one more for a second reviewer. A full-size study takes about 0.5 GB.
_STUDIES_KEPT = 4


def route(method: str, path: str, answer: Callable[..., Any]) -> Route:
    """`answer` runs in a thread, and takes the request and the path's parameters. The body is `request.state.body`.

    It returns a response, or a value to send as JSON. Each failure becomes one sentence.
    """

    async def endpoint(request: Request) -> Response:
        request.state.body = b""
        async for chunk in request.stream():
            request.state.body += chunk
            if len(request.state.body) > MAX_BODY_BYTES:
                return PlainTextResponse(f"The request is larger than the limit of {MAX_BODY_BYTES} bytes.", 413)
        try:
            content = await run_in_threadpool(answer, request, **request.path_params)
            # Starlette's JSONResponse cannot send a file name that is not valid Unicode.
            is_json = not isinstance(content, Response)
            return Response(json.dumps(content), media_type="application/json") if is_json else content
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


class ViewerApi:
    """Serves the images that `read` gives for a study's id. It keeps the last few studies in memory."""

    def __init__(self, read: Callable[[str], StudyImages]) -> None:
        # Each study has its own lock, so it is read once, and reading it holds up no request for another.
        self._slot = lru_cache(_STUDIES_KEPT)(lambda study: (threading.Lock(), cache(partial(read, study))))
        self.forget = self._slot.cache_clear  # for when studies may have been assessed again
        series = "/studies/{study}/series/{number:int}"
        self.routes = [
            self._route("/studies/{study}/series", StudyImages.names),
            self._route(series, StudyImages.describe),
            self._route(series + "/images/{index:int}/window", StudyImages.window),
            self._route(series + "/{kind}/{index:int}/{axis:int}/{position:int}", StudyImages.slice),
            self._route(series + "/{kind}/{index:int}/{axis:int}/mip", StudyImages.slice),
        ]

    def _route(self, path: str, method: Callable[..., Any]) -> Route:
        def answer(request: Request, study: str, **indices: Any) -> Any:
            lock, read = self._slot(study)
            with lock:
                images = read()
            try:
                content = method(images, **indices)
            except IndexError:
                raise NotServable("The study has no such image.") from None
            return Response(content, media_type="application/octet-stream") if isinstance(content, bytes) else content

        return route("GET", path, answer)
