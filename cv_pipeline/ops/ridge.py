"""Ridge regression as a probe: how much a set of features says about some targets."""

import numpy as np

from cv_pipeline.arrays import Floats

_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
"""Against a kernel whose diagonal averages 1."""


def left_out_predictions(features: Floats, targets: Floats) -> Floats:
    """(N, T) each row of `targets` as predicted from all the others, with the penalty that does that best."""
    kernel = features.astype(np.float64) @ features.T
    spectrum, basis = np.linalg.eigh(kernel / max(kernel.diagonal().mean(), 1e-12))

    def residuals(penalty: float) -> Floats:
        weighted = basis / (spectrum + penalty)
        return np.asarray(weighted @ (basis.T @ targets) / (weighted * basis).sum(1, keepdims=True))

    return targets - min(map(residuals, _PENALTIES), key=lambda errors: float(np.square(errors).sum()))


def explained_shares(features: Floats, targets: Floats) -> Floats:
    """(T,) the cross-validated R² of each column of `targets`: 1 is perfect, 0 is guessing, NaN is constant."""
    standard = (features - features.mean(0)) / (features.std(0) + 0.1 * features.std(0).mean() + 1e-12)
    centred = targets - targets.mean(0)
    # Centred features would give each row away, as minus the sum of the others. A constant one takes that up.
    constant = np.full((len(standard), 1), np.sqrt(standard.shape[1]) / 3)
    errors = centred - left_out_predictions(np.hstack([standard, constant]), centred)
    spread = np.square(centred).sum(0)
    return np.asarray(1 - np.square(errors).sum(0) / np.where(spread > 1e-9, spread, np.nan))
