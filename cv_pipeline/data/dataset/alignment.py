"""Whether two pictures show one scene: ORB keypoints line them up, and then their fine detail must agree."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.data.dataset.look_alikes import turned

SIDE = 96
_KEYPOINTS, _MATCHES, _LEAST_INLIERS = 150, 40, 8
_MOST_ZOOM = 2


class Detail(NamedTuple):
    contrast: NDArray[np.float32]
    """About SIDE × SIDE. It has a variance near 1 where there is texture, and is 0 where the picture is plain."""
    points: NDArray[np.float32]
    descriptors: NDArray[np.uint8]


def detail_of(picture: Image.Image, turn: int) -> Detail:
    scale = SIDE / math.sqrt(picture.width * picture.height)
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    small = picture.convert("L").resize(size, Image.Resampling.BILINEAR, reducing_gap=3)
    grey = np.ascontiguousarray(turned(np.asarray(small), turn), np.float32)
    band = cv2.GaussianBlur(grey, (0, 0), 0.7) - cv2.GaussianBlur(grey, (0, 0), 2.5)
    contrast = (band / np.sqrt(cv2.GaussianBlur(band**2, (0, 0), 4) + 0.25)).astype(np.float32)
    finder = cv2.ORB.create(_KEYPOINTS, 1.15, 3, edgeThreshold=13, patchSize=19, fastThreshold=10)
    keypoints, descriptors = finder.detectAndCompute((128 + 45 * contrast).clip(0, 255).astype(np.uint8), None)
    return Detail(contrast, np.array([one.pt for one in keypoints], np.float32), np.asarray(descriptors))


def agreement(first: Detail, second: Detail) -> float:
    """From 0 to about 0.8. Plain parts count for nothing, so two drawings of one shape seldom agree."""
    if min(len(first.points), len(second.points)) < _LEAST_INLIERS:
        return 0.0
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first.descriptors, second.descriptors)
    pairs = np.array([(one.queryIdx, one.trainIdx) for one in sorted(matches, key=lambda one: one.distance)[:_MATCHES]])
    if len(pairs) < _LEAST_INLIERS:
        return 0.0
    ours, theirs = first.points[pairs[:, 0]], second.points[pairs[:, 1]]
    warp, inliers = cv2.estimateAffine2D(ours, theirs, ransacReprojThreshold=2, maxIters=200)
    if warp is None or inliers.sum() < _LEAST_INLIERS:
        return 0.0
    area = float(np.linalg.det(warp[:, :2]))
    if not _MOST_ZOOM**-2 < area < _MOST_ZOOM**2:
        return 0.0
    moved = cv2.warpAffine(first.contrast, warp, second.contrast.shape[::-1])
    return float((moved * second.contrast).sum() / min(second.contrast.size, area * first.contrast.size))
