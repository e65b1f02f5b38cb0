"""Scores for numbers, in the user's units."""

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.records import Dataset
from cv_pipeline.scoring.findings import Cost
from cv_pipeline.scoring.scores import Estimates, Scorer, Scores, ratio
from cv_pipeline.targets import Decoding, Values


def _mean(values: Floats) -> float:
    """Over the targets for which a score is defined."""
    return float(ratio(np.nansum(values), np.isfinite(values).sum()))


class RegressionScorer(Scorer[tuple[Values, Values]]):
    headline = "mae"
    lower_is_better = True
    rates = ()

    @classmethod
    def untuned(cls, dataset: Dataset, positive: int | None) -> Decoding:
        values = np.ma.masked_invalid(dataset.values(next(iter(dataset.splits))))
        means, deviations = values.mean(0).filled(0), values.std(0).filled(0)
        # A constant target is then learnt as 0, and predicted to within a thousandth.
        deviations = np.where(deviations > 1e-7 * np.abs(means), deviations, 1e-3 * np.maximum(np.abs(means), 1e-3))
        return Decoding(means=tuple(means.tolist()), deviations=tuple(deviations.tolist()))

    def add(self, image: int, prediction: Values, truth: Values) -> None:
        self.rows[image] = prediction, truth

    def scores(self, thresholds: Floats) -> Scores:
        predicted, truth = (np.stack([one.values for one in side]) for side in zip(*self.ordered_rows(), strict=True))
        # The targets that only a model has come last.
        truth = np.pad(truth, ((0, 0), (0, predicted.shape[1] - truth.shape[1])), constant_values=np.nan)
        counted = ~np.isnan(truth + predicted)
        errors, known = np.where(counted, predicted - truth, 0), np.where(counted, truth, 0)
        means = ratio(known.sum(0), counted.sum(0))
        # Centred, or the sum of squares of values far from 0 would lose its digits.
        centred = np.where(counted, truth - means, 0)
        terms = np.stack([counted, np.abs(errors), errors**2, centred, centred**2], 1)

        def per_target(sums: Floats) -> dict[str, Floats]:
            count, absolute, squared, level, spread = sums
            unexplained = ratio(squared, spread - ratio(level**2, count))
            return {"mae": ratio(absolute, count), "rmse": np.sqrt(ratio(squared, count)), "r2": 1 - unexplained}

        def statistic(weights: Floats) -> Estimates:
            scores = per_target(np.tensordot(weights, terms, 1))
            return Estimates({name: _mean(values) for name, values in scores.items()}, scores)

        guess = means.copy()
        guess[: len(self.options.training_means)] = self.options.training_means
        guessing = ratio(np.where(counted, np.abs(truth - guess), 0).sum(0), counted.sum(0))
        per_class = {**per_target(terms.sum(0)), "baseline_mae": guessing}
        deviations = np.sqrt(ratio((centred**2).sum(0), counted.sum(0)))
        badness = (np.abs(errors) / np.where(deviations > 0, deviations, 1)).max(1)

        def costs() -> list[Cost]:
            mae, worst = per_class["mae"], np.argsort(-np.abs(errors).sum(1), kind="stable")[: len(badness) // 10]
            of_worst = _mean(ratio(np.abs(errors[worst]).sum(0), counted.sum(0)))
            each = [Cost("class", "mae", one / np.isfinite(mae).sum(), (i,)) for i, one in enumerate(mae.tolist())]
            return [Cost("outliers", "mae", of_worst), *each * (len(each) > 1)]

        return Scores(
            classes=self.classes,
            summary={name: _mean(values) for name, values in per_class.items()},
            per_class={"support": counted.sum(0), **per_class},
            weakness="r2",
            perfect={"mae": 0, "rmse": 0, "r2": 1},
            guessing=("r2", 0.0),
            points=np.stack([truth, predicted], 2),
            badness=badness,
            costs=costs,
            describe_badness="off by {:.1f} standard deviations".format,
            statistic=statistic,
            labelled=np.argwhere(counted),
            predicted=np.argwhere(counted),
        )
