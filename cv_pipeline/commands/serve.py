"""`serve`: answer over HTTP, with a page to try the model on."""

from pathlib import Path

from cv_pipeline.build.predictor import predictor_for, with_later_stages
from cv_pipeline.build.usage import for_verb, refuse_unused
from cv_pipeline.config.request import Request
from cv_pipeline.launch.run_folder import Run


def run(request: Request) -> Run:
    request = for_verb(request, "serve")
    config = request.config
    weights = config.file("weights")
    from cv_pipeline.serving.server import listen, serve

    with listen(config.host, config.port) as listener:
        predictor = predictor_for(config, "weights").at_threshold(config.threshold)
        refuse_unused(request, card=predictor.card)
        serve(with_later_stages(predictor, config), listener, config.token, config.serve)
    return Run(Path(weights).parent, weights=weights)
