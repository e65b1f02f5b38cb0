"""Each task's network."""

from cv_pipeline.nets.classifier import Classifier
from cv_pipeline.nets.detector import Detector
from cv_pipeline.nets.network import Network
from cv_pipeline.nets.segmenter import Segmenter

NETWORKS: dict[str, type[Network]] = {"classification": Classifier, "detection": Detector, "segmentation": Segmenter}
