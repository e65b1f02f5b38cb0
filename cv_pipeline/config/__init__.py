"""From a request to one frozen, typed `Config`. Only `composition.py` knows Hydra."""
