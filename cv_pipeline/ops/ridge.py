"""Ridge regression as a probe: how much a set of features says about some targets."""

import numpy as np

from cv_pipeline.arrays import Floats, Integers

_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
"""Against a kernel whose diagonal averages 1."""
_ROWS_AT_ONCE = 256


def _equal_groups(groups: Integers) -> list[Integers]:
    """The rows of sorted `groups`, in (groups, size) arrays of a few hundred rows or one group."""
    _, starts, sizes = np.unique(groups, return_index=True, return_counts=True)
    alike = (starts[sizes == size, None] + np.arange(size) for size in np.unique(sizes))
    return [part for rows in alike for part in np.array_split(rows, min(len(rows), 1 + rows.size // _ROWS_AT_ONCE))]


def left_out_predictions(features: Floats, targets: Floats, groups: Integers | None = None) -> Floats:
    """(N, T) each row of `targets` as predicted from all the others, with the penalty that does that best.

    With sorted (N,) `groups`, a row's whole group is left out.
    """
    features = np.asarray(features, np.float64)
    # From the smaller of the two Gram matrices, so that the time grows linearly with many rows.
    is_tall = len(features) > features.shape[1]
    spectrum, basis = np.linalg.eigh(features.T @ features if is_tall else features @ features.T)
    basis = features @ (basis / np.sqrt(spectrum.clip(min=1e-9))) if is_tall else basis
    spectrum, along = spectrum / max(spectrum.sum() / len(features), 1e-12), basis.T @ targets
    blocks = _equal_groups(np.arange(len(features)) if groups is None else groups)

    def residuals(penalty: float) -> Floats:
        kept = spectrum / (spectrum + penalty)
        errors = targets - basis @ (kept[:, None] * along)
        for rows in blocks:
            leverage = ((own := basis[rows]) * kept) @ own.swapaxes(1, 2)
            errors[rows] = np.linalg.inv(np.eye(rows.shape[1]) - leverage) @ errors[rows]
        return np.asarray(errors)

    return targets - min(map(residuals, _PENALTIES), key=lambda errors: float(np.square(errors).sum()))


def probe_predictions(features: Floats, targets: Floats, groups: Integers | None = None) -> Floats:
    """As `left_out_predictions`, for features and targets of any scale."""
    standard = (features - features.mean(0)) / (features.std(0) + 0.1 * features.std(0).mean() + 1e-12)
    # Centred features would give each row away, as minus the sum of the others. A constant one takes that up.
    constant = np.full((len(standard), 1), np.sqrt(standard.shape[1]) / 3)
    centred = targets - targets.mean(0)
    return np.asarray(targets.mean(0) + left_out_predictions(np.hstack([standard, constant]), centred, groups))


def explained_shares(features: Floats, targets: Floats) -> Floats:
    """(T,) the cross-validated R² of each column of `targets`: 1 is perfect, 0 is guessing, NaN is constant."""
    errors, spread = targets - probe_predictions(features, targets), np.square(targets - targets.mean(0)).sum(0)
    return np.asarray(1 - np.square(errors).sum(0) / np.where(spread > 1e-9, spread, np.nan))
