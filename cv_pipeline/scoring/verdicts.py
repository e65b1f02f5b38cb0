"""Pass or fail: how many bad images slip through, and how many good ones are thrown away."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats
from cv_pipeline.console import counted, number
from cv_pipeline.errors import some
from cv_pipeline.files import spreadsheet_text
from cv_pipeline.records import Sample
from cv_pipeline.scoring.gathering import json_value
from cv_pipeline.scoring.intervals import Difference, share_difference, share_interval
from cv_pipeline.scoring.roc import TradeOff, weighted_auroc
from cv_pipeline.scoring.scores import Scorer
from cv_pipeline.scoring.thresholds import choose_fail_threshold
from cv_pipeline.targets import Decoding
from cv_pipeline.targets.decoding import as_written

CSV_COLUMNS = ("split", "image", "part", "defects", "score", "verdict", "mistake")
RATES = ("escape_rate", "false_reject_rate")


def percent(share: float) -> str:
    return f"{share:.1%}"


class Rate(NamedTuple):
    mistakes: int
    of: int
    interval: list[float] | None

    @classmethod
    def among(cls, is_mistake: NDArray[np.bool_], clusters: Sequence[str]) -> Self:
        if not len(clusters):
            return cls(0, 0, None)
        interval = share_interval(lambda weights: weights @ is_mistake / weights.sum(), clusters)
        return cls(int(is_mistake.sum()), len(is_mistake), interval)

    @property
    def share(self) -> float | None:
        return self.mistakes / self.of if self.of else None

    def __str__(self) -> str:
        if self.share is None or self.interval is None:
            return "not measured"
        return (
            f"{self.mistakes:,} of {self.of:,}, {percent(self.share)} (95%: {' to '.join(map(percent, self.interval))})"
        )

    def to_json(self) -> dict[str, Any]:
        return {"rate": self.share, "interval": self.interval, "count": self.mistakes, "of": self.of}


@dataclass(frozen=True)
class Verdicts:
    """On images or on parts."""

    scores: Floats
    fails: NDArray[np.bool_]
    defects: Sequence[Sequence[str]]
    """What the labels say is wrong with each."""
    clusters: Sequence[str]
    parts: Sequence[str | None]
    threshold: float
    rule: str

    @classmethod
    def of(cls, scorer: Scorer[Any], samples: Sequence[Sample], decoding: Decoding) -> Self | None:
        """None where the model gives none. The decoding's `good` is one of the scorer's classes."""
        if decoding.fail_threshold is None or None in (found := scorer.defect_scores(decoding.good)):
            return None
        scores = np.array([as_written(score or 0) for score in found])
        return cls.given(scores, scores >= decoding.fail_threshold, samples, scorer.classes, decoding)

    @classmethod
    def given(
        cls,
        scores: Floats,
        fails: NDArray[np.bool_],
        samples: Sequence[Sample],
        classes: Sequence[str],
        decoding: Decoding,
    ) -> Self:
        """Without a threshold in the `decoding`, it is the lowest score that fails."""
        return cls(
            scores,
            fails,
            [one.target.defects(classes, decoding.good) for one in samples],
            [one.cluster for one in samples],
            [one.group for one in samples],
            float(scores[fails].min(initial=1)) if decoding.fail_threshold is None else decoding.fail_threshold,
            decoding.fail_rule,
        )

    @cached_property
    def is_bad(self) -> NDArray[np.bool_]:
        return np.array([bool(kinds) for kinds in self.defects])

    @cached_property
    def is_wrong(self) -> NDArray[np.bool_]:
        return np.asarray(self.fails != self.is_bad)

    def _rate(self, chosen: Any) -> Rate:
        return Rate.among(self.is_wrong[chosen], np.array(self.clusters, object)[chosen].tolist())

    @cached_property
    def escapes(self) -> Rate:
        return self._rate(self.is_bad)

    @cached_property
    def false_rejects(self) -> Rate:
        return self._rate(~self.is_bad)

    @cached_property
    def auroc(self) -> float:
        return weighted_auroc(self.scores, self.is_bad)(np.ones(len(self.scores)))

    @cached_property
    def auroc_interval(self) -> list[float] | None:
        return share_interval(weighted_auroc(self.scores, self.is_bad), self.clusters, self.is_bad)

    @cached_property
    def trade_off(self) -> TradeOff | None:
        return None if np.isnan(self.auroc) else TradeOff.of(self.scores, self.is_bad)

    @cached_property
    def by_defect(self) -> dict[str, Rate]:
        """The escapes of each kind, with the most first."""
        members = defaultdict[str, list[int]](list)
        for place, kinds in enumerate(self.defects):
            for kind in kinds:
                members[kind].append(place)
        rates = {kind: self._rate(members[kind]) for kind in sorted(members)}
        return dict(sorted(rates.items(), key=lambda pair: -pair[1].mistakes))

    @cached_property
    def by_part(self) -> "Verdicts | None":
        """A part is bad if any of its images is, and fails if any does. An image with no group is a part by itself."""
        members = defaultdict[str, list[int]](list)
        for place, part in enumerate(self.parts):
            members[f" {part}" if part else str(place)].append(place)
        if len(members) == len(self.parts):
            return None
        return replace(
            self,
            scores=np.array([self.scores[own].max() for own in members.values()]),
            fails=np.array([self.fails[own].any() for own in members.values()]),
            defects=[sorted({kind for place in own for kind in self.defects[place]}) for own in members.values()],
            clusters=[self.clusters[own[0]] for own in members.values()],
            parts=[None] * len(members),
        )

    def differences(self, other: Self, clusters: Sequence[str | None]) -> dict[str, Difference]:
        """These rates minus the other's, by the names in `RATES`. An image with no cluster does not count."""
        if (self.is_bad != other.is_bad).any():
            return {}
        sides = (
            [one if is_in else None for one, is_in in zip(clusters, side, strict=True)]
            for side in (self.is_bad, ~self.is_bad)
        )
        return {
            name: share_difference(self.is_wrong, other.is_wrong, own)
            for name, own in zip(RATES, sides, strict=True)
            if any(one is not None for one in own)
        }

    def mistakes(self, *, escapes: bool) -> list[int]:
        """Those furthest from the threshold first."""
        chosen = np.flatnonzero(self.is_wrong & (self.is_bad == escapes))
        return list(chosen[np.argsort(-np.abs(self.scores[chosen] - self.threshold), kind="stable")].tolist())

    @property
    def unmeasured(self) -> str | None:
        if self.escapes.of and self.false_rejects.of:
            return None
        rate, side = ("False rejects", "good") if self.escapes.of else ("Escapes", "bad")
        return f"{rate} were not measured: this split has no {side} image. Add some to know how many there are."

    def _rates_json(self) -> dict[str, Any]:
        return {
            "auroc": json_value(self.auroc),
            "auroc_interval": self.auroc_interval,
            "escapes": self.escapes.to_json(),
            "false_rejects": self.false_rejects.to_json(),
            "escapes_per_defect": {kind: rate.to_json() for kind, rate in self.by_defect.items()},
        }

    def to_json(self) -> dict[str, Any]:
        parts = {"per_part": self.by_part._rates_json()} if self.by_part else {}
        return {"threshold": self.threshold, "rule": self.rule or None, **self._rates_json(), **parts}

    def summary(self) -> dict[str, float]:
        """For dashboards and comparisons."""
        shares = {
            "verdict_auroc": json_value(self.auroc),
            **dict(zip(RATES, (self.escapes.share, self.false_rejects.share), strict=True)),
        }
        return {name: share for name, share in shares.items() if share is not None}

    def lines(self, *, with_auroc: bool) -> list[str]:
        said = [f"pass or fail: escapes {self.escapes}; false rejects {self.false_rejects}"]
        said[0] += f"; auroc {number(self.auroc)}" * bool(with_auroc and self.trade_off)
        if lost := [
            f"{kind} {rate.mistakes:,} of {rate.of:,}" for kind, rate in self.by_defect.items() if rate.mistakes
        ]:
            said += [f"escapes by defect: {some(lost, 6)}"] * (len(self.by_defect) > 1)
        if parts := self.by_part:
            count = counted(len(parts.scores), "part")
            said.append(f"by {count}: escapes {parts.escapes}; false rejects {parts.false_rejects}")
        return said

    def csv_rows(self, split: str, samples: Sequence[Sample]) -> list[list[object]]:
        return [
            [
                split,
                *map(spreadsheet_text, (sample.name, sample.group or "", ";".join(kinds))),
                score,
                "fail" if fails else "pass",
                ("escape" if kinds else "false_reject") * is_wrong,
            ]
            for sample, kinds, score, fails, is_wrong in zip(
                samples, self.defects, self.scores.tolist(), self.fails, self.is_wrong.tolist(), strict=True
            )
        ]


def with_fail_threshold(decoding: Decoding, scorer: Scorer[Any], samples: Sequence[Sample]) -> Decoding:
    """After `Scorer.tune`, on the same validation images."""
    if (verdicts := Verdicts.of(scorer, samples, decoding)) is None:
        return replace(decoding, fail_threshold=None, good=None)
    if scorer.labels_images and decoding.positive is not None:
        return decoding
    threshold, rule = choose_fail_threshold(verdicts.scores, verdicts.is_bad, scorer.options)
    return replace(decoding, fail_threshold=threshold, fail_rule=rule)
