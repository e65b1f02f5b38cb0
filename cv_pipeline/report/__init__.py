"""Scores and samples in, one self-contained HTML page out."""
