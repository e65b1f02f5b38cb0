"""Finding an encoder's starting weights."""

import difflib
import os
from pathlib import Path
from typing import NamedTuple

from cv_pipeline.console import say
from cv_pipeline.errors import InputError
from cv_pipeline.nets.encoders import BUILT_IN
from cv_pipeline.nets.timm_library import import_timm


class Unavailable(InputError):
    """Weights that are neither in the cache nor to be had."""

    name = ""


class Pretrained(NamedTuple):
    name: str
    file: str
    licence: str
    mean: tuple[float, ...]
    std: tuple[float, ...]


def timm_architecture(name: str) -> str:
    """The name without its weights' tag."""
    timm, architecture = import_timm(), name.partition(".")[0]
    if not timm.is_model(architecture):
        close = difflib.get_close_matches(architecture, timm.list_models(), 3)
        hint = f"Did you mean {' or '.join(close)}?" if close else "timm.list_models() gives the names."
        raise InputError(f"model.encoder={name} is neither built in ({', '.join(BUILT_IN)}) nor a timm model. {hint}")
    return architecture


def find_pretrained(name: str, local_file: Path | None) -> Pretrained:
    """Weights that are in the Hugging Face cache are used without contacting anyone."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    timm = import_timm()
    remedy = "Add model.pretrained=false to train from random weights, or model.weights=FILE for a local copy."
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:
        config = None
    if config is None or not (local_file or config.hf_hub_id):
        raise InputError(f"timm has no pretrained weights called {name}. {remedy}")
    tagged = f"{config.architecture}.{config.tag}" if config.tag else name
    if local_file is not None:
        if not local_file.is_file():
            raise InputError(f"model.weights={local_file} is not a file. Give the encoder's .safetensors or .pth file.")
        return Pretrained(name, str(local_file), "unknown: a local file", config.mean, config.std)

    place = (str(config.hf_hub_id), "model.safetensors")
    file = huggingface_hub.try_to_load_from_cache(*place)
    if not isinstance(file, str):
        say(f"Downloading {tagged} from huggingface.co")
        try:
            # Asked first because it fails at once when offline, where the download would retry for a long time.
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(*place), timeout=10)
            file = huggingface_hub.hf_hub_download(*place)
        except Exception as error:
            refusal = Unavailable(f"Cannot download the pretrained weights {tagged} ({type(error).__name__}). {remedy}")
            refusal.name = name
            raise refusal from error
    return Pretrained(tagged, str(file), config.license or "unknown", config.mean, config.std)
