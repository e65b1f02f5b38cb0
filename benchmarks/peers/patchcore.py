"""The anomaly peer: anomalib's PatchCore, with its own backbone, layers and input size.

The splits are those of a `splits.csv`, so that both sides see the same images. The last line printed is JSON: the
seconds from start-up until the memory bank is built. The test images' scores go to `--predictions`.
"""

import argparse
import csv
import json
import time
from pathlib import Path

_BATCH = 8


def main() -> None:
    began = time.perf_counter()
    parser = argparse.ArgumentParser()
    parser.add_argument("set")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--splits", type=Path, required=True)
    parser.add_argument("--predictions", type=Path, required=True)
    parser.add_argument("--coreset", type=float, default=0.1, help="the share of patches that is kept")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()

    import torch
    from anomalib.data.utils import read_image
    from anomalib.models import Patchcore

    torch.manual_seed(asked.seed)
    with asked.splits.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    patchcore = Patchcore(coreset_sampling_ratio=asked.coreset)
    transform, model = patchcore.pre_processor.transform, patchcore.model

    def through_model(names: list[str]) -> list:
        batches = (names[start : start + _BATCH] for start in range(0, len(names), _BATCH))
        images = (
            [transform(read_image(asked.data / asked.set / name, as_tensor=True)) for name in one] for one in batches
        )
        return [getattr(model(torch.stack(batch)), "pred_score", None) for batch in images]

    train, test = ([row["image"] for row in rows if row["split"] == split] for split in ("train", "test"))
    with torch.no_grad():
        # What its Engine does, without the validation pass that sets a threshold, which would only add to its time.
        model.train()
        through_model(train)
        patchcore.fit()
        seconds = time.perf_counter() - began
        model.eval()
        scores = torch.cat(through_model(test))
    lines = (
        json.dumps({"image": name, "score": score})
        for name, score in zip(test, (scores / scores.max()).tolist(), strict=True)
    )
    asked.predictions.write_text("\n".join(lines))
    print(json.dumps({"seconds": round(seconds, 1)}))


if __name__ == "__main__":
    main()
