"""One thread runs the model, on all the requests that came while it was busy."""

import base64
import io
import json
import queue
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from cv_pipeline.images import UnreadableImage
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.predictor import Result, Streamer
from cv_pipeline.inference.sources.frames import Upload, read_frame
from cv_pipeline.targets import Threshold

_GATHERING_SECONDS = 0.004


class Job(NamedTuple):
    upload: Upload
    threshold: Threshold | None
    """None asks for the picture as the model sees it, in place of a prediction."""
    answer: "Future[bytes | UnreadableImage]"


class Batcher:
    def __init__(self, model: Streamer) -> None:
        self.model, self.jobs = model, queue.SimpleQueue[Job | None]()
        self.clients = 1
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def submit(self, upload: Upload, threshold: Threshold | None) -> "Future[bytes | UnreadableImage]":
        job = Job(upload, threshold, Future())
        job.answer.set_running_or_notify_cancel()
        self.jobs.put(job)
        return job.answer

    def close(self) -> None:
        self.jobs.put(None)
        self.thread.join()

    def _work(self) -> None:
        while self._answer_waiting():
            pass

    def _answer_waiting(self) -> bool:
        """False once it has been closed."""
        jobs = [self.jobs.get()]
        # Clients that were just answered are about to ask again. A client that is alone never waits.
        deadline = time.monotonic() + _GATHERING_SECONDS
        with suppress(queue.Empty):
            while len(jobs) < self.clients or not self.jobs.empty():
                jobs.append(self.jobs.get(timeout=max(0, deadline - time.monotonic())))
        for _, alike in groupby(sorted(filter(None, jobs), key=_kind), _kind):
            self._answer(list(alike))
        self.clients = len(jobs) + self.jobs.qsize()
        return None not in jobs

    def _answer(self, jobs: list[Job]) -> None:
        try:
            if (threshold := jobs[0].threshold) is None:
                for job in jobs:
                    job.answer.set_result(self._preview(job.upload))
                return
            model = self.model.at_threshold(threshold)
            for job, result in zip(jobs, model.stream([job.upload for job in jobs]), strict=True):
                job.answer.set_result(
                    _line(job.upload.name, result, model.card) if isinstance(result, Result) else result
                )
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].answer.set_exception(error)
                return
            # One image must not fail those that came with it.
            for job in jobs:
                if not job.answer.done():
                    self._answer([job])

    def _preview(self, upload: Upload) -> bytes | UnreadableImage:
        try:
            picture = read_frame(upload, self.model.card.rendering).picture
        except UnreadableImage as error:
            return error.detached()
        picture.save(file := io.BytesIO(), "JPEG", quality=90)
        return file.getvalue()


def _line(name: str, result: Result, card: ModelCard) -> bytes:
    record = {"image": name, **card.decoding.verdict(result.defect_score), **result.prediction.to_record(card.classes)}
    for key, plane in result.prediction.planes().items():
        plane.save(file := io.BytesIO(), "PNG", compress_level=3)
        record[f"{key}_png"] = base64.b64encode(file.getbuffer()).decode()
    return json.dumps(record).encode()


def _kind(job: Job) -> str:
    return str(job.threshold)
