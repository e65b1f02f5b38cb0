"""Supervised computer vision: classifiers, detectors and segmenters from a folder of labelled images."""
