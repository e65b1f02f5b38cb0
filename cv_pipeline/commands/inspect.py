"""`inspect`: run training's checks on a data set, and describe it."""

from cv_pipeline.build.dataset import as_read, data_options, holding_cache, with_reading
from cv_pipeline.build.usage import for_verb, refuse_unused
from cv_pipeline.config.request import Request, save_config
from cv_pipeline.config.section import AUTO
from cv_pipeline.console import number, say, table
from cv_pipeline.data.dataset import checks
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.data.dataset.sizing import choose_size
from cv_pipeline.data.dataset.summary import describe, summary_lines, write_description
from cv_pipeline.data.loading.pack import open_pack
from cv_pipeline.data.loading.prepared import THUMBNAILS, with_findings
from cv_pipeline.launch.run_folder import Run, announce, run_folder

_MOST_ROWS = 40


def run(request: Request) -> Run:
    request = for_verb(request, "inspect")
    config = request.config
    with run_folder(config.run_dir, "inspect") as folder, holding_cache(config):
        options = data_options(config, config.task)
        dataset = read_dataset(options, config.task)
        refuse_unused(request, dataset)
        options = as_read(options, dataset)
        packs = {
            split: open_pack(dataset.root, samples, THUMBNAILS, options.cache_dir, exact=False)
            for split, samples in dataset.splits.items()
        }
        dataset = with_findings(dataset, packs.values())
        write_description(dataset, folder)
        say(summary_lines(dataset))
        if "train" in dataset.splits and (config.data.size, config.data.crop) != (AUTO, AUTO):
            size = None if config.data.size == AUTO else config.data.size
            say(f"Input: {choose_size(dataset, size, config.data.crop)}")
        if dataset.samples:
            counts = [map(number, dataset.label_counts(split).tolist()) for split in dataset.splits]
            rows = list(zip(dataset.classes, *counts, strict=True))[:_MOST_ROWS]
            say(f"\n{table([[dataset.kind.unit, *dataset.splits], *rows])}\n")
        from cv_pipeline.report.page import write_dataset_report

        write_dataset_report(folder, dataset, config=save_config(with_reading(config, options), folder))
    announce(folder, "dataset.json", "report.html")
    checks.refuse_heavy_loss(dataset, options.max_lost_share)
    checks.refuse_untrainable(dataset)
    return Run(folder, dataset=describe(dataset))
