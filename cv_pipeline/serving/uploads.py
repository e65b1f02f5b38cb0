"""Reading a request's image into memory, within the server's limits."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from cv_pipeline.config.sections import Serve
from cv_pipeline.inference.sources.frames import Upload

_LARGEST_AT_ONCE = 16
"""All requests together hold no more bytes than so many of the largest."""
_LEAST_BYTES_A_SECOND = 10_000
_MOST_FIELDS, _LONGEST_NAME = 16, 1024


def _busy(cause: str) -> HTTPException:
    return HTTPException(503, f"The server is busy: {cause}. Try again in a moment.", {"Retry-After": "1"})


async def _form_file(request: Request, body: bytes) -> tuple[str, bytes]:
    async def whole() -> AsyncGenerator[bytes]:
        yield body

    parser = MultiPartParser(request.headers, whole(), max_files=1, max_fields=_MOST_FIELDS)
    # Or a large file would go to the disk.
    parser.spool_max_size = len(body)
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, f"The form cannot be read. {error.message}") from None
    if "threshold" in form:
        raise HTTPException(400, "threshold goes in the URL, as /predict?threshold=0.3, and not in the form.")
    for _, part in form.multi_items():
        if isinstance(part, UploadFile):
            with part.file as file:
                return part.filename or "", file.read()
    raise HTTPException(400, "The form has no file. Send the image itself: no URL or path is ever opened.")


class Uploads:
    """A request counts towards the queue only once it has arrived whole, so stalled clients keep nobody out."""

    def __init__(self, limits: Serve) -> None:
        self.limits, self.most_bytes = limits, round(limits.max_mb * 1e6)
        self.waiting = self.held_bytes = 0

    def _refuse_large(self, size: int) -> None:
        if size > self.most_bytes:
            raise HTTPException(413, f"The request is over the limit of {self.limits.max_mb:g} MB (serve.max_mb).")

    def _refuse_if_full(self) -> None:
        if self.waiting >= self.limits.queue:
            raise _busy(f"its queue of {self.limits.queue} images is full (serve.queue)")

    async def _receive(self, request: Request, body: bytearray) -> None:
        clock, patience = asyncio.get_running_loop().time, self.limits.timeout
        began = clock()
        try:
            async with asyncio.timeout(patience) as deadline:
                async for chunk in request.stream():
                    body += chunk
                    self.held_bytes += len(chunk)
                    self._refuse_large(len(body))
                    if self.held_bytes > _LARGEST_AT_ONCE * self.most_bytes:
                        raise _busy("it holds too many bytes of other requests")
                    deadline.reschedule(min(clock(), began + len(body) / _LEAST_BYTES_A_SECOND) + patience)
        except (TimeoutError, ClientDisconnect):
            message = f"The upload stalled for {patience:g} s (serve.timeout), or came too slowly."
            raise HTTPException(408, message, {"Connection": "close"}) from None

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[Upload]:
        """The image is the body, or a form's one file under any name. It has its place until the block ends."""
        self._refuse_large(int(request.headers.get("content-length", 0)))
        self._refuse_if_full()
        body = bytearray()
        try:
            await self._receive(request, body)
            name, content = request.query_params.get("name", ""), bytes(body)
            if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
                name, content = await _form_file(request, content)
            if not content:
                raise HTTPException(400, "The request has no image. Send one as the body, or as a file in a form.")
            self._refuse_if_full()
        except BaseException:
            self.held_bytes -= len(body)
            raise
        size, self.waiting = len(body), self.waiting + 1
        body.clear()
        try:
            yield Upload(name[:_LONGEST_NAME] or "image", content, round(self.limits.max_megapixels * 1e6))
        finally:
            self.held_bytes, self.waiting = self.held_bytes - size, self.waiting - 1
