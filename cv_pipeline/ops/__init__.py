"""Geometry that several layers need: IoU, NMS and connected components, at most once in NumPy and once in torch."""
