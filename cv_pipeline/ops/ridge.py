"""Ridge regression as a probe: how much a set of features says about some targets."""

import numpy as np

from cv_pipeline.arrays import Floats

_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
"""Against a kernel whose diagonal averages 1."""


def left_out_predictions(features: Floats, targets: Floats) -> Floats:
    """(N, T) each row of `targets` as predicted from all the others, with the penalty that does that best."""
    features = np.asarray(features, np.float64)
    # From the smaller of the two Gram matrices, so that the time grows linearly with many rows.
    is_tall = len(features) > features.shape[1]
    spectrum, basis = np.linalg.eigh(features.T @ features if is_tall else features @ features.T)
    basis = features @ (basis / np.sqrt(spectrum.clip(min=1e-9))) if is_tall else basis
    spectrum, along, squares = spectrum / max(spectrum.sum() / len(features), 1e-12), basis.T @ targets, basis**2

    def residuals(penalty: float) -> Floats:
        kept = spectrum / (spectrum + penalty)
        return np.asarray((targets - basis @ (kept[:, None] * along)) / (1 - squares @ kept)[:, None])

    return targets - min(map(residuals, _PENALTIES), key=lambda errors: float(np.square(errors).sum()))


def probe_predictions(features: Floats, targets: Floats) -> Floats:
    """As `left_out_predictions`, for features and targets of any scale."""
    standard = (features - features.mean(0)) / (features.std(0) + 0.1 * features.std(0).mean() + 1e-12)
    # Centred features would give each row away, as minus the sum of the others. A constant one takes that up.
    constant = np.full((len(standard), 1), np.sqrt(standard.shape[1]) / 3)
    return np.asarray(
        targets.mean(0) + left_out_predictions(np.hstack([standard, constant]), targets - targets.mean(0))
    )


def explained_shares(features: Floats, targets: Floats) -> Floats:
    """(T,) the cross-validated R² of each column of `targets`: 1 is perfect, 0 is guessing, NaN is constant."""
    errors, spread = targets - probe_predictions(features, targets), np.square(targets - targets.mean(0)).sum(0)
    return np.asarray(1 - np.square(errors).sum(0) / np.where(spread > 1e-9, spread, np.nan))
