"""The fastai peer: class folders at 224 pixels, its stock augmentation, and `fine_tune`.

The splits are those of a `splits.csv`, so that both sides see the same images. The last line printed is JSON: the
seconds from start-up to the end of training, and the test accuracy.
"""

import argparse
import json
import time
from pathlib import Path


def main() -> None:
    began = time.perf_counter()
    parser = argparse.ArgumentParser()
    parser.add_argument("set")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--splits", required=True)
    parser.add_argument("--encoder", default="convnext_tiny.in12k_ft_in1k")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()

    import pandas as pd
    from fastai.vision import all as fastai

    fastai.set_seed(asked.seed)
    images = pd.read_csv(asked.splits, encoding="utf-8-sig")
    images = images.assign(label=[Path(name).parent.name for name in images.image], is_val=images.split == "val")
    loaders = fastai.ImageDataLoaders.from_df(
        images[images.split != "test"],
        asked.data / asked.set,
        fn_col="image",
        label_col="label",
        valid_col="is_val",
        item_tfms=fastai.Resize(asked.size),
        batch_tfms=fastai.aug_transforms(),
        bs=32,
        num_workers=0,
    )
    learner = fastai.vision_learner(loaders, asked.encoder, metrics=fastai.accuracy)
    with learner.no_bar():
        learner.fine_tune(asked.epochs)
        seconds = time.perf_counter() - began
        _, score = learner.validate(dl=loaders.test_dl(images[images.split == "test"], with_labels=True))
    print(json.dumps({"seconds": round(seconds, 1), "score": round(score, 4)}))


if __name__ == "__main__":
    main()
