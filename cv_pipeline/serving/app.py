"""The routes."""

import asyncio
import base64
import hashlib
import traceback
from collections.abc import Awaitable, Callable
from importlib.resources import files
from itertools import compress
from typing import Any

import yaml
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from cv_pipeline.config.sections import Serve
from cv_pipeline.drawing import class_colour
from cv_pipeline.images import UnreadableImage
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.serving.access import Access
from cv_pipeline.serving.batching import Batcher
from cv_pipeline.serving.uploads import Uploads
from cv_pipeline.targets import Mask, Threshold
from cv_pipeline.targets.regions import BACKGROUND_NAMES

Endpoint = Callable[[Request], Awaitable[Response]]

_ALWAYS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_ASK_FOR_TOKEN = {"WWW-Authenticate": "Bearer"}


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _page() -> tuple[str, dict[str, str]]:
    """One document that says nothing of the model, and the headers that let it run its own code and no other."""
    style, script = _resource("page/style.css"), _resource("page/drawing.js") + _resource("page/app.js")
    hashes = [base64.b64encode(hashlib.sha256(one.encode()).digest()).decode() for one in (style, script)]
    policy = "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; connect-src 'self'; img-src data:; "
    policy += "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    text = _resource("page/index.html").replace("/* style */", style).replace("/* script */", script)
    return text, {**_ALWAYS, "Content-Security-Policy": policy.format(*hashes), "Referrer-Policy": "same-origin"}


def _has_threshold(card: ModelCard) -> bool:
    return card.decoding.at_threshold(0.5).thresholds is not None or card.decoding.fail_threshold is not None


def _description(card: ModelCard) -> dict[str, Any]:
    """Without what the card says of the training data."""
    thresholds = card.decoding.thresholds
    if card.decoding.positive is not None:
        thresholds = (card.decoding.positive_threshold,)
    if (failing := card.decoding.fail_threshold) is not None:
        thresholds = thresholds or (failing,)
    is_background = [name.lower() in BACKGROUND_NAMES or i == card.decoding.good for i, name in enumerate(card.classes)]
    return {
        "task": card.task,
        "classes": card.classes,
        "colours": [class_colour(index) for index in range(max(len(card.classes), len(card.decoding.points)))],
        "background": next(compress(card.classes, is_background), None) if issubclass(card.kind, Mask) else None,
        "encoder": card.architecture.encoder,
        "input": [card.resize.width, card.resize.height],
        "thresholds": thresholds and [min(thresholds), max(thresholds)],
        "fail_threshold": failing,
        "score": card.score,
    }


def _threshold(request: Request, card: ModelCard) -> Threshold:
    if unknown := request.query_params.keys() - {"threshold", "name"}:
        raise HTTPException(400, f"There is no parameter {min(unknown)[:40]}. There are threshold and name.")
    if (text := request.query_params.get("threshold", "auto")) == "auto":
        return "auto"
    if not _has_threshold(card):
        raise HTTPException(
            400, "This model has no threshold: it is for boxes, multi-label classes, two classes or verdicts."
        )
    try:
        if 0 <= (value := float(text)) <= 1:
            return value
    except ValueError:
        pass
    raise HTTPException(400, "threshold must be auto, or a number from 0 to 1.")


async def _as_json(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, {**_ALWAYS, **(error.headers or {})})


def create_app(batcher: Batcher, access: Access, limits: Serve) -> Starlette:
    card, uploads, (page_text, page_headers) = batcher.model.card, Uploads(limits), _page()

    def guarded(endpoint: Endpoint) -> Endpoint:
        async def checked(request: Request) -> Response:
            access.refuse_foreign(request.headers)
            if not access.admits(request.headers):
                raise HTTPException(
                    401, "This server needs its token, as `Authorization: Bearer TOKEN`.", _ASK_FOR_TOKEN
                )
            return await endpoint(request)

        return checked

    def constant(value: Any) -> Endpoint:
        async def answer(request: Request) -> Response:
            return JSONResponse(value, headers=_ALWAYS)

        return guarded(answer)

    async def page(request: Request) -> Response:
        """A browser cannot send the token for a page. So this is also the refusal, and its script asks for one."""
        access.refuse_foreign(request.headers)
        if access.admits(request.headers):
            return HTMLResponse(page_text, headers=page_headers)
        return HTMLResponse(page_text, 401, page_headers | _ASK_FOR_TOKEN)

    async def answer(request: Request, threshold: Threshold | None, media_type: str) -> Response:
        async with uploads.read(request) as upload:
            try:
                content = await asyncio.wrap_future(batcher.submit(upload, threshold))
            except Exception:
                traceback.print_exc()
                raise HTTPException(500, "The model failed on this image. The server's terminal says why.") from None
        if isinstance(content, UnreadableImage):
            status = 413 if "limit" in content.reason else 415 if content.reason == "not an image" else 422
            raise HTTPException(status, str(content))
        return Response(content, headers=_ALWAYS, media_type=media_type)

    async def predict(request: Request) -> Response:
        return await answer(request, _threshold(request, card), "application/json")

    async def preview(request: Request) -> Response:
        return await answer(request, None, "image/jpeg")

    routes = [
        Route("/predict", guarded(predict), methods=["POST"]),
        Route("/preview", guarded(preview), methods=["POST"]),
        Route("/", page),
        Route("/health", constant({"status": "ok"})),
        Route("/model", constant(_description(card))),
        Route("/openapi.json", constant(yaml.safe_load(_resource("openapi.yaml")))),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _as_json})
    # A redirect would repeat the Host header before that has been checked.
    app.router.redirect_slashes = False
    return app
