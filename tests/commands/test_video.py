import csv
import functools
import http.server
import json
import signal
import struct
import threading

import cv2
import numpy as np
import pytest
from PIL import Image

import cv_pipeline
from cv_pipeline.inference.sources.frames import ImageFile, Moment
from cv_pipeline.inference.sources.video import Video, _without_secrets
from cv_pipeline.inference.writers import NamedResult
from cv_pipeline.inference.writers.pictures import picture_writer
from cv_pipeline.targets import Label
from tests.helpers import REPOSITORY, released_model, save, scenes, started, wait_until

ONNX = REPOSITORY / "tests/fixtures/release-0.1/export/model.onnx"
DETECTOR = f"weights={released_model('detection')}"


def write_video(path, frames, codec="FFV1", rate=10):
    """FFV1 is lossless."""
    path.parent.mkdir(exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), rate, frames[0].size)
    for frame in frames:
        writer.write(np.asarray(frame)[..., ::-1])
    writer.release()
    return path


def frames_of(path):
    return list(Video(ImageFile(path.parent, path.name)))


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("task", ["classification", "detection", "segmentation"])
def test_frames_are_predicted_as_images_are(run, tmp_path, task):
    pictures, weights = [one.resize((80, 60)) for one in scenes(7)], released_model(task)
    clip = write_video(tmp_path / "a clip é.mkv", pictures)
    outcome = run(
        "predict", f"weights={weights}", f"source={clip}", "video.stride=3", "save.pictures=true", "save.csv=true"
    )
    model = cv_pipeline.load(weights)
    assert [(line["image"], line["frame"], line["time"]) for line in outcome.lines()] == [
        (clip.name, n, n / 10) for n in (0, 3, 6)
    ]
    for line, expected, by_api in zip(
        outcome.lines(), model.predict(pictures[::3]), model.predict(clip)[::3], strict=True
    ):
        assert (by_api.frame, by_api.time, by_api.label) == (line["frame"], line["time"], expected.label)
        assert line.get("scores", {}) == pytest.approx(expected.scores or {}, abs=1e-4)
        assert np.allclose(
            [one["box"] for one in line.get("boxes", ())], [one.box for one in expected.boxes or ()], atol=0.02
        )
        assert expected.mask is None or np.array_equal(Image.open(outcome.folder / line["mask"]), expected.mask)
    drawn = frames_of(outcome.folder / "pictures/a clip é.mp4")
    assert [one.picture.size for one in drawn] == [(320, 240)] * 3 and drawn[2].moment.time == pytest.approx(
        0.6, abs=0.01
    )
    assert {row["frame"] for row in rows_of(outcome.folder / "predictions.csv")} == {"0", "3", "6"}


@pytest.mark.parametrize(("turns", "cos", "sin"), [(1, 0, 1), (2, -1, 0), (3, 0, -1)])
def test_a_phones_rotation_is_respected(tmp_path, turns, cos, sin):
    clip = write_video(tmp_path / "a.mp4", [scenes(1)[0].resize((96, 64))] * 2, "mp4v")
    stored, content = np.array(frames_of(clip)[0].picture), bytearray(clip.read_bytes())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, *(one << 16 for one in (cos, sin, 0, -sin, cos)))
    clip.write_bytes(content)
    assert np.array_equal(frames_of(clip)[0].picture, np.rot90(stored, -turns))


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "MJPG"), ("a.mkv", "FFV1")])
def test_a_truncated_clip_keeps_its_lines_and_says_so(run, tmp_path, name, codec):
    clip = write_video(tmp_path / name, scenes(40), codec)
    assert "truncated" not in run("predict", f"weights={ONNX}", f"source={clip}").out
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    outcome = run("predict", f"weights={ONNX}", f"source={clip}")
    assert "of its 4.0 seconds: it is truncated" in outcome.out and 10 < len(outcome.lines()) < 25


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "mp4v"), ("a.mkv", "FFV1")])
def test_a_file_that_has_all_its_bytes_is_not_called_truncated(tmp_path, capsys, name, codec):
    """As one does that was trimmed without encoding, or whose sound is longer, it declares more frames than it has."""
    clip = write_video(tmp_path / name, scenes(10), codec)
    for is_cut in (False, True):
        video = Video(ImageFile(tmp_path, name))
        video.declared = 50
        if is_cut:
            clip.write_bytes(clip.read_bytes()[:-1])
        assert len(list(video)) == 10 and ("truncated" in capsys.readouterr().out) == is_cut


def test_the_frames_after_a_damaged_stretch_are_read(tmp_path, capsys):
    clip = write_video(tmp_path / "a.mp4", scenes(40), "mp4v")
    content = bytearray(clip.read_bytes())
    content[len(content) // 3 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 3)
    clip.write_bytes(content)
    frames = frames_of(clip)
    assert 25 < len(frames) < 40 and frames[-1].moment[:2] == (39, 3.9)
    assert f"{40 - len(frames)} frames in it could not be decoded" in capsys.readouterr().out


def test_a_written_video_keeps_time_when_frames_come_unevenly(tmp_path):
    times, picture = [*np.arange(0, 1, 0.025), *np.arange(4, 5, 0.025)], scenes(1)[0]
    with picture_writer(tmp_path, cv_pipeline.load(ONNX).card) as write:
        for number, time in enumerate(times):
            write(NamedResult("a", "a", Label(0), picture, Moment(number, time, 16), picture.size))
    assert len(frames_of(tmp_path / "pictures/a.mp4")) == pytest.approx(5 * 16, abs=1)


@pytest.mark.parametrize(
    "secret", ["me:s3cret@{}/a", "{}/a?user=a@b&key=s3cret", "{}?key=a@s3cret", "me:s3cret/x@{}/a", "me:s3cret?@{}"]
)
def test_no_part_of_a_password_or_a_query_stays_in_a_streams_name(secret):
    assert "s3cret" not in _without_secrets(f"rtsp://{secret.format('127.0.0.1:1')}")


def test_objects_are_tracked_through_an_occlusion_and_counted_for_each_video(run, tmp_path):
    scene = np.asarray(scenes(1)[0])
    pictures = [Image.fromarray(scene * (not 5 <= n < 8)) for n in range(14)]
    for name in ("=a.mkv", "b.mkv"):
        write_video(tmp_path / name, pictures)
    plain, tracked = (run("predict", DETECTOR, f"source={tmp_path}", f"track={one}") for one in (False, True))
    lines = tracked.lines()
    ids = [[box.pop("track") for box in line["boxes"]] for line in lines]
    assert lines == plain.lines() and ids[0] == ids[13] == ids[14] == list(range(1, len(ids[0]) + 1)) != []
    tracks = [
        row for row in rows_of(tracked.folder / "tracks.csv") if row["video"] == "'=a.mkv" and row["first_frame"] == "0"
    ]
    assert [(row["label"], row["last_time"]) for row in tracks] == [(box["label"], "1.3") for box in lines[0]["boxes"]]
    counts = rows_of(tracked.folder / "track_counts.csv")
    assert sum(int(row["count"]) for row in counts) == sum(
        row["counted"] == "True" for row in rows_of(tracked.folder / "tracks.csv")
    )
    from_arrays = cv_pipeline.load(released_model("detection")).stream(iter(pictures), track=True)
    assert [one.fields["track"] for one in from_arrays] == ids[:14]


def test_what_cannot_work_is_refused_with_its_cause(run, refused, tmp_path):
    clip, weights = write_video(tmp_path / "a.mkv", scenes(2)), f"weights={ONNX}"
    (tmp_path / "b.mp4").write_text("no video")
    assert "not a video" in refused("predict", weights, f"source={tmp_path / 'b.mp4'}")
    assert "Skipped b.mp4" in run("predict", weights, f"source={tmp_path}").out
    assert "no ids" in refused("predict", weights, f"source={clip}", "save.coco=true")
    assert "detector" in refused("predict", f"weights={released_model('regression')}", f"source={clip}", "track=true")
    assert "no such camera" in refused("predict", weights, "source=97")
    save(tmp_path / "c.jpg")
    assert "holds images" in refused("predict", weights, f"source={tmp_path}", "track=true")
    outcome = run("predict", weights, f"source={tmp_path}")
    assert "Leaving out 2 videos" in outcome.out and [line["image"] for line in outcome.lines()] == ["c.jpg"]


def test_a_live_stream_ends_on_ctrl_c_with_all_kept_and_no_password_written(tmp_path):
    jpeg = save(tmp_path / "a.jpg", scenes(1)[0]).read_bytes()

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=x")
            self.end_headers()
            while not done.wait(0.01):
                self.wfile.write(
                    b"--x\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
                )

    done, lines = threading.Event(), tmp_path / "run/predictions.jsonl"
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=functools.partial(server.serve_forever, 0.01), daemon=True).start()
        address = f"127.0.0.1:{server.server_port}/live"
        options = (
            f"source=http://me:s3cret@{address}?key=s3cret",
            f"run_dir={lines.parent}",
            "save.pictures=true",
            "track=true",
        )
        try:
            with started("predict", f"weights={ONNX}", *options) as process:
                wait_until(lambda: lines.exists() and lines.read_text().count("\n") >= 5, process)
                process.send_signal(signal.SIGINT)
                out, err = process.communicate(timeout=60)
        finally:
            done.set()
            server.shutdown()
    found = list(map(json.loads, lines.read_text().splitlines()))
    assert process.returncode == 130 and "whose results are kept" in out and found[0]["image"] == f"http://{address}"
    assert len(frames_of(lines.parent / "pictures/live.mp4")) >= len(found) - 1
    assert not any(
        b"s3cret" in one for one in (out.encode(), err.encode(), *map(type(lines).read_bytes, lines.parent.glob("*.*")))
    )
