"""`inspect`: run training's checks on a data set, and describe it."""

from cv_pipeline.commands.reading import chosen_task, data_options
from cv_pipeline.commands.request import Request, Run, announce, run_folder
from cv_pipeline.commands.results import save_config
from cv_pipeline.console import number, say, table
from cv_pipeline.data.pack import open_pack
from cv_pipeline.data.prepare import THUMBNAILS, read_dataset, with_findings
from cv_pipeline.data.summary import describe, summary_lines, write_description

_MOST_ROWS = 40


def run(request: Request) -> Run:
    settings = request.composer.before_task()
    with run_folder(settings, "inspect") as folder:
        task = chosen_task(settings)
        options = data_options(settings, task)
        dataset = read_dataset(options, task)
        packs = {
            split: open_pack(dataset.root, samples, THUMBNAILS, options.cache_dir, exact=False)
            for split, samples in dataset.splits.items()
        }
        dataset = with_findings(dataset, packs.values())
        write_description(dataset, folder)
        say(summary_lines(dataset))
        if dataset.samples:
            counts = [map(number, dataset.label_counts(split).tolist()) for split in dataset.splits]
            rows = list(zip(dataset.classes, *counts, strict=True))[:_MOST_ROWS]
            say(f"\n{table([[dataset.kind.unit, *dataset.splits], *rows])}\n")
            from cv_pipeline.report.page import write_dataset_report

            write_dataset_report(folder, dataset, config=save_config(settings, folder), packs=packs)
    announce(folder, "dataset.json", "report.html")
    return Run(folder, dataset=describe(dataset))
