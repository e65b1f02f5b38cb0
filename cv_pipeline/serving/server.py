"""Listening, and running the app under uvicorn until a signal ends it."""

import asyncio
import ipaddress
import json
import os
import re
import secrets
import socket
from contextlib import closing, suppress
from typing import Any

import uvicorn
from PIL import Image
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from cv_pipeline.config.sections import Serve
from cv_pipeline.console import say
from cv_pipeline.errors import InputError, Terminated
from cv_pipeline.inference.predictor import Streamer
from cv_pipeline.serving.access import Access
from cv_pipeline.serving.app import create_app
from cv_pipeline.serving.batching import Batcher

TOKEN_VARIABLE = "CV_PIPELINE_TOKEN"
_MOST_HEADER_BYTES = 2**16


class _Connection(HttpToolsProtocol):
    """uvicorn would wait for a request's headers for ever, however many there are."""

    patience: float
    timer: asyncio.TimerHandle | None = None
    header_bytes: int | None = None
    """Counted while the headers are coming."""

    def _wait_for_request(self) -> None:
        self.timer = self.loop.call_later(self.patience, self._end, 408, "The headers stalled (serve.timeout).")

    def _stop_waiting(self) -> None:
        if self.timer:
            self.timer.cancel()

    def _end(self, status: int, message: str) -> None:
        if self.header_bytes is not None and not self.transport.is_closing():
            body = json.dumps({"error": message})
            head = f"HTTP/1.1 {status} \r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
            self.transport.write(f"{head}\r\nconnection: close\r\n\r\n{body}".encode())
        self.transport.abort()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._wait_for_request()

    def connection_lost(self, error: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(error)

    def data_received(self, data: Any) -> None:
        super().data_received(data)
        if self.header_bytes is not None:
            self.header_bytes += len(data)
            if self.header_bytes > _MOST_HEADER_BYTES:
                self._end(431, f"The headers are over the limit of {_MOST_HEADER_BYTES:,} bytes.")

    def on_message_begin(self) -> None:
        self.header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self.header_bytes = None
        self._stop_waiting()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        # Not if a pipelined request has just started.
        if self.cycle.response_complete:
            self._wait_for_request()


def listen(host: str, port: int) -> socket.socket:
    try:
        if not host:
            raise OSError("there is no address")
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, UnicodeError) as error:
        reason = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise InputError(f"Cannot listen on host={host} port={port}: {reason}. Give another, or port=0.") from None


def _access(listener: socket.socket, token: str | None) -> Access:
    """It says where the page is."""
    host, port = listener.getsockname()[:2]
    address, token = ipaddress.ip_address(host), os.environ.get(TOKEN_VARIABLE) or None if token is None else token
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise InputError("The token must be letters, digits and ASCII punctuation, with no spaces.")
    name = socket.gethostname() if address.is_unspecified else f"[{host}]" if address.version == 6 else host
    url = f"http://{name}:{port}/"
    if token is None and not address.is_loopback:
        token = secrets.token_urlsafe(24)
        url += f"#token={token}"
    say(f"Serving on {url}")
    if token:
        say("Programs send the token as `Authorization: Bearer TOKEN`. Plain HTTP does not hide it from the network.")
    return Access(address.is_loopback, token)


def serve(model: Streamer, listener: socket.socket, token: str | None, limits: Serve) -> None:
    """Ctrl-C and SIGTERM end it, once the requests in flight are answered."""
    # The first image pays for setting up kernels.
    list(model.stream([Image.new("RGB", (model.card.resize.width, model.card.resize.height))]))
    with closing(Batcher(model)) as batcher, suppress(KeyboardInterrupt, Terminated):
        config = uvicorn.Config(
            create_app(batcher, _access(listener, token), limits),
            http=type("Connection", (_Connection,), {"patience": limits.timeout}),
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        uvicorn.Server(config).run([listener])
    say("Stopped.")
