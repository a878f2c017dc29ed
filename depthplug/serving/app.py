"""The server's routes."""

import logging
import secrets
import time
import traceback
from importlib.resources import files
from typing import Any, NamedTuple

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from depthplug import __version__
from depthplug.base.errors import DepthplugError
from depthplug.serving.frontier import Setting
from depthplug.serving.metrics import Metrics
from depthplug.serving.protocol import Answer, Error, Language, Question, Refusal, Used
from depthplug.serving.requests import as_question, read_fields, while_connected
from depthplug.serving.service import Service

logger = logging.getLogger(__name__)

_LEFT = 499  # as nginx counts a client that has left
_BODIES = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'"
)


class Limits(NamedTuple):
    """The bytes of a request, how many may be open, and any key that they need."""

    request_bytes: int
    queue: int
    api_key: str | None = None


class _Translating:
    """The route /translate."""

    def __init__(self, service: Service, limits: Limits, metrics: Metrics) -> None:
        self._service, self._limits, self._metrics, self._open = service, limits, metrics, 0
        metrics.queue.set_function(lambda: self._open)

    async def translate(self, request: Request) -> Response:
        """Translate a text or a list of texts."""
        self._open += 1
        try:
            body = (await self._answer(request)).model_dump_json(by_alias=True, exclude_none=True)
            response = Response(body, media_type="application/json")
        except (Refusal, DepthplugError) as error:
            response = _error(getattr(error, "status", 400), str(error))
        except ClientDisconnect:
            response = Response(status_code=_LEFT)
        except Exception as error:  # Its message may quote the text.
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("a request failed with %s\n%s", type(error).__name__, frames)
            response = _error(500, "Cannot translate text")
        finally:
            self._open -= 1
        self._metrics.requests.labels(response.status_code).inc()
        return response

    async def _answer(self, request: Request) -> Answer:
        started, limits = time.monotonic(), self._limits
        if self._open > limits.queue:
            raise Refusal(429, f"Slowdown: this server has {limits.queue} requests to answer")
        fields = await read_fields(request, limits.request_bytes)
        given = str(fields.get("api_key", "")).encode(errors="replace")
        if limits.api_key and not secrets.compare_digest(given, limits.api_key.encode()):
            raise Refusal(403, "Invalid API key")
        answer = await while_connected(request, self._service.answer(as_question(fields)))
        self._metrics.answers.labels(Setting(**dict(answer.setting))).inc()
        self._metrics.seconds.observe(time.monotonic() - started)
        return answer


def _error(status: int, message: str) -> Response:
    headers = {"Retry-After": "1"} if status == 429 else None
    return JSONResponse({"error": message}, status, headers)


def new_app(service: Service, limits: Limits, dial: list[Setting]) -> FastAPI:
    """The page offers the settings of the `dial`."""
    # FastAPI's own pages would load scripts from another host.
    app = FastAPI(title="depthplug", version=__version__, docs_url=None, redoc_url=None)
    metrics, schema = Metrics(), {"schema": Question.model_json_schema()}
    errors: dict[int | str, Any] = {x: {"model": Error} for x in (400, 403, 408, 413, 429, 500)}
    app.post(
        "/translate",
        response_model=Answer,
        responses=errors,
        openapi_extra={"requestBody": {"content": dict.fromkeys(_BODIES, schema)}},
    )(_Translating(service, limits, metrics).translate)

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return _error(error.status_code, error.detail)

    @app.post("/languages", include_in_schema=False)
    @app.get("/languages")
    async def languages() -> list[Language]:
        """Each language, with those that it is translated into."""
        return service.languages.listed

    @app.get("/settings", response_model_exclude_none=True)
    async def settings() -> list[Used]:
        """The settings on the model's frontier, the best first."""
        return [Used(**one._asdict()) for one in dial]

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """For Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    page, script = (files(__package__).joinpath(x).read_bytes() for x in ("page.html", "page.js"))

    @app.get("/", include_in_schema=False)
    async def front_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/page.js", include_in_schema=False)
    async def front_script() -> Response:
        return Response(script, media_type="text/javascript")

    return app
