"""Each task's network."""

from cv_pipeline.nets.detector import Detector
from cv_pipeline.nets.network import Network
from cv_pipeline.nets.segmenter import Segmenter
from cv_pipeline.nets.whole_image import Classifier, Regressor, Tagger

NETWORKS: dict[str, type[Network]] = {
    "classification": Classifier,
    "multilabel": Tagger,
    "regression": Regressor,
    "detection": Detector,
    "segmentation": Segmenter,
}
