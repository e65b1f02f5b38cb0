"""The server and video against `predict` on the same images, and whether their memory stays flat.

python -m benchmarks.serving MODEL FOLDER [--requests 10000]
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import cv2
import psutil

from benchmarks.prediction import OURS, rate
from benchmarks.timing import cv_pipeline_command, timed

CLIENTS, FRAMES, PARTS = 8, 300, 5


async def load(port: int, bodies: list[bytes], count: int, bad_share: float) -> float:
    """Requests a second. The client is as small as can be, since it shares the cores."""
    bad = cycle([b"no image", bodies[0][: len(bodies[0]) // 2], b"P5 20000 20000 255 "])
    is_bad = (int((number + 1) * bad_share) > int(number * bad_share) for number in range(count))
    requests = ((next(bad) if one else body, one) for one, body in zip(is_bad, cycle(bodies)))

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body, should_fail in requests:
            writer.write(
                b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            assert head.startswith(b"HTTP/1.1 4" if should_fail else b"HTTP/1.1 200"), answer
        writer.close()

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return count / (time.perf_counter() - began)


def server(model: str, folder: Path, requests: int) -> None:
    bodies, alone = [file.read_bytes() for file in sorted(folder.iterdir())], rate(sys.executable, OURS, model, folder)
    with subprocess.Popen(
        cv_pipeline_command("serve", f"weights={model}", "port=0"), stdout=subprocess.PIPE
    ) as process:
        try:
            port = int(process.stdout.readline().strip(b"/\r\n").rpartition(b":")[2])
            served = max(asyncio.run(load(port, bodies, round(2 * alone), 0)) for _ in range(3))
            print(f"predict: {alone:,.0f} images a second. The server: {served:,.0f}, or {served / alone:.0%}.")
            for part in range(1, PARTS + 1) if requests else ():
                asyncio.run(load(port, bodies, requests // PARTS, 0.1))
                megabytes = psutil.Process(process.pid).memory_info().rss / 1e6
                print(f"  {megabytes:,.0f} MB after {part * requests // PARTS:,} requests, a tenth of them bad")
        finally:
            process.terminate()


def video(model: str, folder: Path, with_memory: bool) -> None:
    pictures = [cv2.imread(str(file)) for file in sorted(folder.iterdir())[:FRAMES]]
    size = pictures[0].shape[1::-1]
    with tempfile.TemporaryDirectory() as name:
        (frames := Path(name, "frames")).mkdir()
        for number, picture in enumerate(islice(cycle(pictures), FRAMES)):
            cv2.imwrite(str(frames / f"{number}.jpg"), cv2.resize(picture, size))
        for count in (FRAMES, 10 * FRAMES)[: 1 + with_memory]:
            writer = cv2.VideoWriter(clip := f"{name}/{count}.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 25, size)
            for picture in islice(cycle(pictures), count):
                writer.write(cv2.resize(picture, size))
            writer.release()
            if count == FRAMES:
                as_images, as_video = (rate(sys.executable, OURS, model, one) for one in (frames, clip))
                print(
                    f"As images: {as_images:,.0f} a second. As video: {as_video:,.0f}, or {as_video / as_images:.0%}."
                )
            if with_memory:
                took = timed(
                    cv_pipeline_command("predict", f"weights={model}", f"source={clip}", f"run_dir={name}/{count}")
                )
                print(f"  {1000 * took.gigabytes:,.0f} MB and {took.seconds:.1f} s for {count:,} frames")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path, help="with the images directly in it")
    parser.add_argument("--requests", type=int, default=10_000, help="for the memory; 0 measures only the rates")
    asked = parser.parse_args()
    server(asked.model, asked.folder, asked.requests)
    video(asked.model, asked.folder, bool(asked.requests))


if __name__ == "__main__":
    main()
