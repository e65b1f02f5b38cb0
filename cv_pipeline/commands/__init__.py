"""One module a verb, and nothing else. Each `run` takes a `Request` and gives a `Run`.

Nothing here imports torch before the options have been found sound, so that mistakes are answered at once.
"""

VERBS = {
    "train": "train a model, and score it on validation and test",
    "inspect": "check a data set and describe it",
    "evaluate": "score a model, or predictions from any tool",
    "predict": "predict on images or video",
    "serve": "answer over HTTP, with a page to try the model on",
    "export": "write the model for onnxruntime or OpenVINO, and check it",
    "compare": "compare the runs under runs/, or those named",
    "sweep": "search for better options, on validation scores",
}
