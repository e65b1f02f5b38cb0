"""The server through real sockets."""

import asyncio
import base64
import gc
import http.client
import io
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import httpx
import numpy as np
import pytest
from PIL import Image

import cv_pipeline
from cv_pipeline.config.sections import Serve
from cv_pipeline.inference.sources.frames import Upload
from cv_pipeline.serving.access import Access
from cv_pipeline.serving.app import create_app
from cv_pipeline.serving.batching import Batcher
from tests.helpers import REPOSITORY, exif, released_model, save, scenes, serving, wait_until

ONNX = REPOSITORY / "tests/fixtures/release-0.1/export/model.onnx"
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from cv_pipeline.cli import main; sys.exit(main())"

pytestmark = pytest.mark.xdist_group("server")


def encoded(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


IMAGE = encoded(scenes(1)[0])


def client_for(url):
    return httpx.Client(base_url=url, trust_env=False, timeout=60)


@pytest.fixture(scope="module")
def client():
    limits = "serve.max_mb=2", "serve.max_megapixels=1", "serve.timeout=0.5"
    with serving(ONNX, *limits, launcher=("-c", WITHOUT_TORCH)) as (process, url), client_for(url) as client:
        yield client
        assert client.post("/predict", content=IMAGE).status_code == 200
        process.terminate()
        assert process.communicate() == ("Stopped.\n", "") and process.returncode == 0


def connected(url):
    return socket.create_connection(("127.0.0.1", urlsplit(str(url)).port), timeout=60)


def answer_on(connection):
    (response := http.client.HTTPResponse(connection)).begin()
    return response.status, json.loads(response.read())


def head(length):
    return f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def assert_same(ours, theirs):
    """But for the last digits, which depend on the batch."""
    if isinstance(theirs, dict | list):
        assert len(ours) == len(theirs)
        for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
            assert_same(ours[key], theirs[key])
    else:
        assert ours == (
            pytest.approx(theirs, abs=0.011 if abs(theirs) > 1 else 2e-4) if type(theirs) is float else theirs
        )


def assert_answers_as_predict(client, run, weights, folder, *options, query=None):
    for number, scene in enumerate(scenes(6)):
        save(folder / f"{number} é.jpg", scene.resize((90, 70)), exif=exif(6 if number % 2 else 1))
    outcome = run("predict", f"weights={weights}", f"source={folder}", *options)

    def post(line):
        content = (folder / line["image"]).read_bytes()
        if line["image"] < "3":
            return client.post("/predict", params=query, files={"any": (line["image"], content)})
        return client.post("/predict", params={"name": line["image"], **(query or {})}, content=content)

    with ThreadPoolExecutor(6) as pool:
        for line, response in zip(outcome.lines(), pool.map(post, outcome.lines()), strict=True):
            answer = response.raise_for_status().json()
            if "mask" in line:
                ours = Image.open(io.BytesIO(base64.b64decode(answer.pop("mask_png"))))
                assert np.mean(np.array(ours) == np.array(Image.open(outcome.folder / line.pop("mask")))) > 0.999
            assert_same(answer, line)
    return outcome.lines()


def test_concurrent_requests_get_their_own_lines_with_no_torch(client, run, tmp_path):
    lines = assert_answers_as_predict(client, run, ONNX, tmp_path, "threshold=0.02", query={"threshold": 0.02})
    assert len({json.dumps(line["boxes"]) for line in lines}) == 6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["two-classes", "multilabel", "regression", "tiled-segmentation", "detection"])
def test_each_task_is_answered_as_predict_does(run, tmp_path, name):
    later = [f"classifier={released_model('classification')}", "data.rename={ring:=O}"] * (name == "detection")
    with serving(released_model(name), *later) as (_, url), client_for(url) as client:
        assert_answers_as_predict(client, run, released_model(name), tmp_path, *later)


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"content": b"x" * 2_000_001}, 413, "serve.max_mb"),
        ({"content": iter([b"x" * 2**20] * 3)}, 413, "serve.max_mb"),
        *(
            ({"content": encoded(Image.new(mode, (1001, 1000)), kind, **more)}, 413, "1,000,000 pixels")
            for mode, kind, more in (
                ("L", "PNG", {}),
                ("RGB", "JPEG", {}),
                ("I;16", "TIFF", {"compression": "tiff_deflate"}),
            )
        ),
        ({"content": b"hello"}, 415, "not an image"),
        ({"json": {"url": "http://localhost/a.jpg"}}, 415, "not an image"),
        ({"content": IMAGE[:900]}, 422, "truncated"),
        ({}, 400, "no image"),
        ({"files": {"image": IMAGE}, "data": {"threshold": "0.5"}}, 400, "in the URL"),
        ({"content": IMAGE, "params": {"treshold": "0.5"}}, 400, "no parameter treshold"),
        ({"files": {"image": (None, str(ONNX))}}, 400, "no URL or path"),
        ({"files": [("a", IMAGE), ("b", IMAGE)]}, 400, "Too many files"),
        ({"content": IMAGE, "headers": {"Content-Type": "multipart/form-data; boundary=x"}}, 400, "form"),
        *(({"content": IMAGE, "params": {"threshold": one}}, 400, "threshold") for one in ("2", "nan", "high")),
        ({"content": IMAGE, "headers": {"Origin": "http://example.com"}}, 403, "Origin"),
        ({"content": IMAGE, "headers": {"Origin": "null"}}, 403, "Origin"),
        *(
            ({"content": IMAGE, "headers": {"Host": host}}, 403, "Host")
            for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com", "a@localhost", "[")
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_its_cause(client, request_, status, cause):
    response = client.post("/predict", **request_)
    assert response.status_code == status and cause in response.json()["error"]


@pytest.mark.parametrize(
    ("sent", "status"),
    [(head(100) + b"x", 408), (b"POST /pre", 408), (b"GET / HTTP/1.1\r\nX: " + b"x" * 70_000, 431)],
    ids=["body", "headers", "long headers"],
)
def test_a_stalled_client_is_let_go_and_keeps_nobody_out(client, sent, status):
    with connected(client.base_url) as connection:
        connection.sendall(sent)
        assert client.post("/predict", content=IMAGE).status_code == 200
        assert answer_on(connection)[0] == status and connection.recv(1) == b""


def test_it_describes_itself(client):
    paths = client.get("/openapi.json").json()["paths"]
    for path, methods in paths.items():
        [method] = methods
        assert client.request(method, path, content=IMAGE if method == "post" else None).status_code == 200
    assert client.get("/health").json() == {"status": "ok"} and "/predict" in paths
    assert client.get("/model").json()["classes"] == cv_pipeline.load(ONNX).classes
    assert client.get("/", headers={"Host": "example.com"}).status_code == 403


@pytest.mark.parametrize("given", [{}, {"CV_PIPELINE_TOKEN": "s3cret"}])
def test_any_other_address_needs_a_token(given):
    with serving(ONNX, "host=0.0.0.0", env=os.environ | given) as (_, url):
        token = given.get("CV_PIPELINE_TOKEN") or url.partition("#token=")[2]
        assert len(token) >= 32 or token not in url
        with client_for(f"http://127.0.0.1:{urlsplit(url).port}") as client:
            for headers, status in (
                ({}, 401),
                ({"Authorization": "Bearer x"}, 401),
                ({"Authorization": f"Bearer {token}"}, 200),
            ):
                answers = [client.get(path, headers=headers) for path in ("/", "/health", "/model", "/openapi.json")]
                answers += [client.post(path, content=IMAGE, headers=headers) for path in ("/predict", "/preview")]
                assert {one.status_code for one in answers} == {status}


def test_sigterm_finishes_a_request_in_flight():
    def is_refused():
        with closing(socket.socket()) as probe:
            return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0

    with serving(ONNX) as (process, url), connected(url) as connection, client_for(url) as client:
        connection.sendall(head(len(IMAGE)) + IMAGE[:10])
        client.get("/health")
        process.send_signal(signal.SIGTERM)
        wait_until(is_refused, process)
        connection.sendall(IMAGE[10:])
        assert "boxes" in answer_on(connection)[1] and process.wait(60) == 0


def test_a_port_in_use_and_options_of_other_verbs_are_refused(client, refused):
    assert "no effect on serve" in refused("serve", f"weights={ONNX}")
    for options, message in (({"port": client.base_url.port}, "in use"), ({"port": 0, "token": "a b"}, "no spaces")):
        with pytest.raises(cv_pipeline.InputError, match=message):
            cv_pipeline.serve(ONNX, **options)


@pytest.fixture
def held():
    """A batcher whose model waits to be let go, and the sizes of its batches."""
    predictor, sizes, go = cv_pipeline.load(released_model("classification"))._predictor, [], threading.Event()
    backend = predictor.backend

    class Held:
        batch_pixels = backend.batch_pixels

        def __call__(self, images, decoding):
            sizes.append(len(images))
            assert go.wait(60)
            if (images == 0).all((1, 2, 3)).any():
                raise ArithmeticError("a black image")
            return backend(images, decoding)

    predictor.backend = Held()
    with closing(Batcher(predictor)) as batcher:
        yield batcher, sizes, go
        go.set()


def test_requests_that_wait_make_one_batch_and_a_full_queue_refuses(held):
    batcher, sizes, go = held
    app = create_app(batcher, Access(True, None), Serve(max_mb=1, max_megapixels=1, queue=4, timeout=60))

    async def requests():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            posts = []
            for _ in range(4):
                posts.append(asyncio.create_task(client.post("/predict", content=IMAGE)))
                await asyncio.to_thread(wait_until, lambda: sizes and batcher.jobs.qsize() == len(posts) - 1)
            refusal = await client.post("/predict", content=IMAGE)
            go.set()
            return refusal, [*await asyncio.gather(*posts), await client.post("/predict", content=IMAGE)]

    refusal, answers = asyncio.run(requests())
    assert refusal.status_code == 503 and "queue" in refusal.json()["error"] and refusal.headers["Retry-After"]
    assert [one.status_code for one in answers] == [200] * 5 and sizes == [1, 3, 1]


def test_an_image_that_fails_the_model_fails_alone(held):
    batcher, sizes, go = held
    batcher.submit(Upload("first", IMAGE, 10**6), "auto")
    wait_until(lambda: sizes)
    contents = IMAGE, encoded(Image.new("RGB", (64, 64))), IMAGE
    answers = [batcher.submit(Upload("a", one, 10**6), "auto") for one in contents]
    go.set()
    assert [type(one.exception(60)) for one in answers] == [type(None), ArithmeticError, type(None)]


@pytest.mark.parametrize("path", ["/predict", "/preview"])
def test_a_refused_upload_does_not_wait_for_the_garbage_collector(held, path):
    batcher, _, go = held
    go.set()
    app = create_app(batcher, Access(True, None), Serve(max_mb=1, max_megapixels=1, queue=4, timeout=60))

    async def requests():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            bodies = [b"no image", IMAGE[:300], b"P5 20000 20000 255 "] * 4
            return {(await client.post(path, content=one)).status_code for one in bodies}

    gc.collect()
    gc.disable()
    try:
        assert asyncio.run(requests()) == {413, 415, 422}
        # The model's thread may not have let go of the last one yet.
        assert sum(type(one) is Upload for one in gc.get_objects()) <= 1
    finally:
        gc.enable()
