"""`predict`: run a model on images, on videos, or on a camera or a stream."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from cv_pipeline.build.dataset import data_options, holding_cache
from cv_pipeline.build.predictor import predictor_for, with_later_stages
from cv_pipeline.build.usage import for_verb, refuse_unused
from cv_pipeline.build.writers import WRITTEN, writing
from cv_pipeline.config.request import Request
from cv_pipeline.config.sections import Config
from cv_pipeline.console import counted, progress_bar, say
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.errors import InputError, Terminated
from cv_pipeline.images import UnreadableImage
from cv_pipeline.inference.predictor import Result, Streamer
from cv_pipeline.inference.sources.files import find_files, is_video
from cv_pipeline.inference.sources.frames import ImageFile
from cv_pipeline.inference.sources.video import Video
from cv_pipeline.launch.run_folder import Run, announce, run_folder
from cv_pipeline.targets import Instances

Results = Iterator[Result | UnreadableImage]


def _files(config: Config) -> list[ImageFile]:
    """There are none for a camera or a stream."""
    if config.source is None:
        raise InputError("predict needs source=, which is an image, a video, a folder or a glob.")
    files, left_out = ([], 0) if isinstance(config.source, str) else find_files(config.source)
    if files and not is_video(files[0]):
        if config.track or config.video.stride > 1:
            key = "track" if config.track else "video.stride"
            raise InputError(f"{key} is for video, and {config.source} holds images. Leave it out, or name a video.")
    elif config.save.coco or config.save.labels:
        key = "save.coco" if config.save.coco else "save.labels"
        raise InputError(f"{key} is for images, and a video's frames have no ids or files. Use save.csv=true.")
    if left_out:
        say(f"Leaving out {counted(left_out, 'video')} among the images. A glob such as *.mp4 takes those.")
    return files


def _on_images(model: Streamer, files: Sequence[ImageFile], config: Config) -> Results:
    with progress_bar("Predicting", len(files), unit=" images") as bar:
        for file, found in zip(files, model.stream(files, with_pictures=config.save.pictures), strict=True):
            yield found if isinstance(found, Result) else UnreadableImage(file.name, found.reason)
            bar.update()


def _on_video(model: Streamer, source: ImageFile | str, config: Config) -> Results:
    try:
        video, is_empty = Video(source, config.video.stride), True
    except UnreadableImage as error:
        yield error
        return
    if video.is_live:
        say(f"Reading {video.file.name}. Ctrl-C ends it.")
    with progress_bar("Predicting", -(-video.declared // video.stride) or None, unit=" frames") as bar:
        # A live frame does not wait for a batch to fill.
        for frames in ([frame] for frame in video) if video.is_live else [video]:
            for found in model.stream(frames, with_pictures=config.save.pictures):
                is_empty = False
                yield found
                bar.update()
    if is_empty:
        yield UnreadableImage(video.file.name, "none of its frames can be decoded")


def _results(model: Streamer, files: Sequence[ImageFile], config: Config) -> Results:
    if isinstance(config.source, str):
        return _on_video(model, config.source, config)
    if is_video(files[0]):
        return (found for file in files for found in _on_video(model, file, config))
    return _on_images(model, files, config)


def run(request: Request) -> Run:
    request = for_verb(request, "predict")
    config = request.config
    config.file("weights")
    files, counts = _files(config), Counter[str]()
    unit = "image" if files and not is_video(files[0]) else "frame"

    with run_folder(config.run_dir, "predict") as folder, ExitStack() as stack:
        predictor, dataset = predictor_for(config, "weights").at_threshold(config.threshold), None
        if config.save.coco and config.data.root and predictor.card.kind is Instances:
            stack.enter_context(holding_cache(config))
            dataset = read_dataset(data_options(config, predictor.card.task, predictor.card.data), predictor.card.task)
        refuse_unused(request, dataset, predictor.card)
        model = with_later_stages(predictor, config)
        write = stack.enter_context(writing(config, folder, model.card, files, dataset))
        try:
            for found in _results(model, files, config):
                if isinstance(found, Result):
                    write(found)
                    counts["done"] += 1
                elif unit == "frame" and len(files) <= 1:
                    raise found
                else:
                    say(f"Skipped {found.path}: {found.reason}")
                    counts["skipped"] += 1
        except (KeyboardInterrupt, Terminated):
            stack.close()
            say(f"Stopped after {counted(counts['done'], unit)}, whose results are kept.")
            announce(folder, *WRITTEN)
            raise
    if not counts["done"]:
        raise InputError(f"No {unit} at {config.source} could be read.")
    skipped = f"; skipped {counts['skipped']:,} that could not be read" if counts["skipped"] else ""
    say(f"Predicted {counted(counts['done'], unit)}{skipped}.")
    announce(folder, *WRITTEN)
    return Run(folder)
