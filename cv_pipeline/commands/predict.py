"""`predict`: run a model on images, on videos, or on a camera or a stream."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from cv_pipeline.build.dataset import cache_dir_of, data_options, holding_cache
from cv_pipeline.build.history import history_of
from cv_pipeline.build.predictor import predictor_for, with_later_stages
from cv_pipeline.build.usage import for_verb, refuse_unused
from cv_pipeline.build.writers import WRITTEN, writing
from cv_pipeline.config.request import Request
from cv_pipeline.config.sections import Config
from cv_pipeline.console import counted, progress_bar, say
from cv_pipeline.data.dataset.history import History
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.data.formats.names import TO_LABEL
from cv_pipeline.errors import InputError, Terminated
from cv_pipeline.images import UnreadableImage
from cv_pipeline.inference.doubts import Doubting
from cv_pipeline.inference.labels import labels_writer, refuse_unsuited
from cv_pipeline.inference.predictor import Predictor, Result, Streamer
from cv_pipeline.inference.sources.files import find_files, is_video
from cv_pipeline.inference.sources.frames import ImageFile
from cv_pipeline.inference.sources.video import Video
from cv_pipeline.inference.writers import NamedResult
from cv_pipeline.launch.run_folder import Run, announce, run_folder
from cv_pipeline.records import Dataset
from cv_pipeline.rendering import Rendering
from cv_pipeline.targets import Decoding, Instances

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
    elif option := next(filter(config.get, ("save.coco", "save.labels", "select")), None):
        raise InputError(f"{option} is for images, and a video's frames have no ids or files. Use save.csv=true.")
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


def _write_all(
    results: Results, write: Callable[[Result], None], config: Config, files: Sequence[ImageFile], decoding: Decoding
) -> None:
    counts, unit = Counter[str](), "image" if files and not is_video(files[0]) else "frame"
    try:
        for found in results:
            if isinstance(found, Result):
                write(found)
                counts.update(["done", str(decoding.verdict(found.defect_score).get("verdict"))])
            elif unit == "frame" and len(files) <= 1:
                raise found
            else:
                say(f"Skipped {found.path}: {found.reason}")
                counts["skipped"] += 1
    except (KeyboardInterrupt, Terminated):
        say(f"Stopped after {counted(counts['done'], unit)}, whose results are kept.")
        raise
    if not counts["done"]:
        raise InputError(f"No {unit} at {config.source} could be read.")
    skipped = f"; skipped {counts['skipped']:,} that could not be read" if counts["skipped"] else ""
    say(f"Predicted {counted(counts['done'], unit)}{skipped}.")
    if decoding.fail_threshold is not None:
        say(f"Verdicts: {counts['pass']:,} pass, {counts['fail']:,} fail.")


def _predict(
    model: Streamer, config: Config, folder: Path, files: Sequence[ImageFile], dataset: Dataset | None
) -> None:
    with writing(config, folder, model.card, files, dataset) as write:
        _write_all(_results(model, files, config), write, config, files, model.card.decoding)


def _select(
    predictor: Predictor | None, config: Config, folder: Path, files: Sequence[ImageFile], dataset: Dataset | None
) -> None:
    """All images get their lines. Only the chosen ones get labels, which are for their copies."""
    from cv_pipeline.build.selection import select
    from cv_pipeline.report.to_label import write_to_label

    histories, doubting = [History.of(dataset.everything)] if dataset else [], None
    rendering = (
        dataset.samples[0].rendering
        if dataset
        else Rendering.of(config.data.settle({"levels": [], "background": "white"}).to_values())
    )
    if predictor:
        histories.append(history_of(config.file("weights"), predictor.card, cache_dir_of(config)))
        doubting, rendering = Doubting(predictor), predictor.card.rendering
        if config.save.labels:
            refuse_unsuited(config.save.labels, predictor.card, files)
        _predict(with_later_stages(doubting, config), config.updated({"save.labels": None}), folder, files, dataset)
    if not (chosen := select(config, files, doubting.doubts if doubting else {}, histories, rendering)):
        raise InputError(f"Every image at {config.source} is labelled already, or cannot be read.")
    write_to_label(chosen, files[0].folder, folder)
    fewer = ": the others are labelled already, unreadable, or copies or relatives" * (
        len(chosen) < min(config.select or 0, len(files))
    )
    say(f"Chose {counted(len(chosen), 'image')} of {len(files):,} to label{fewer}.")
    if predictor and config.save.labels:
        model, copies = (
            with_later_stages(predictor, config),
            [ImageFile(folder / TO_LABEL, one.sample.name) for one in chosen],
        )
        with labels_writer(config.save.labels, folder, model.card, folder / TO_LABEL) as write:
            for found in model.stream(copies):
                assert isinstance(found, Result) and found.file
                write(NamedResult(found.file.name, "", found.prediction, *found[2:]))


def run(request: Request) -> Run:
    request = for_verb(request, "predict")
    config = request.config
    saved = [name for name, value in config.save.to_values().items() if value]
    if config.select and saved and not config.weights:
        raise InputError(f"save.{saved[0]} needs a model. Add weights=FILE, or leave it out.")
    if has_model := config.weights or not config.select:
        config.file("weights")
    files = _files(config)
    with run_folder(config.run_dir, "predict") as folder, ExitStack() as stack:
        predictor = predictor_for(config, "weights").at_threshold(config.threshold) if has_model else None
        card, dataset = predictor.card if predictor else None, None
        needs_ids = config.save.coco and config.data.root and card and card.kind is Instances
        if config.select or needs_ids:
            stack.enter_context(holding_cache(config))
        if needs_ids or (config.select and config.data.root):
            task = card.task if card else config.task
            dataset = read_dataset(data_options(config, task, card.data if card else None), task)
        refuse_unused(request, dataset, card)
        try:
            if config.select:
                _select(predictor, config, folder, files, dataset)
            elif predictor:
                _predict(with_later_stages(predictor, config), config, folder, files, dataset)
        except (KeyboardInterrupt, Terminated):
            announce(folder, *WRITTEN)
            raise
    announce(folder, *sorted(path.name for path in folder.glob(f"{TO_LABEL}*")), *WRITTEN)
    return Run(folder)
