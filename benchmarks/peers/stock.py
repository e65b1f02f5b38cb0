"""The pipeline an engineer assembles from the usual parts, as a peer to race against.

Lightning + albumentations + DataLoader workers, with an ImageNet-pretrained encoder from timm:
a timm classifier, torchvision's Faster R-CNN, or a segmentation_models_pytorch U-Net.
The last line printed is JSON: seconds from start-up to the end of training, and the test score.

    python stock.py classification --epochs 5 --encoder resnet18 --data FOLDER
"""

# ruff: noqa: E402
# The clock starts before the imports.
import time

START = time.perf_counter()

import argparse
import json
import os
import xml.etree.ElementTree as ET
from pathlib import Path

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations as A
import cv2
import lightning as L
import timm
import torch
import torch.nn.functional as F
import torchmetrics
from albumentations.pytorch import ToTensorV2
from torch.utils.data import DataLoader, Dataset


def read_rgb(path):
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)


class EuroSat(Dataset):
    def __init__(self, root, split):
        self.files = sorted((root / split).glob("*/*.jpg"))
        self.classes = sorted({f.parent.name for f in self.files})
        flips = [A.HorizontalFlip(), A.RandomResizedCrop((64, 64), scale=(0.7, 1))]
        self.transform = A.Compose([*(flips if split == "train" else []), A.Normalize(), ToTensorV2()])

    def __len__(self):
        return len(self.files)

    def __getitem__(self, i):
        file = self.files[i]
        return self.transform(image=read_rgb(file))["image"], self.classes.index(file.parent.name)


class Bccd(Dataset):
    classes = ("Platelets", "RBC", "WBC")

    def __init__(self, root, split):
        self.root, self.ids = root, (root / "ImageSets/Main" / f"{split}.txt").read_text().split()
        flips = [A.HorizontalFlip()] if split == "train" else []
        params = A.BboxParams("pascal_voc", label_fields=["labels"], clip=True, filter_invalid_bboxes=True)
        self.transform = A.Compose([*flips, A.ToFloat(), ToTensorV2()], bbox_params=params)

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, i):
        boxes, labels = [], []
        for obj in ET.parse(self.root / "Annotations" / f"{self.ids[i]}.xml").findall("object"):
            x0, y0, x1, y1 = (float(obj.findtext(f"bndbox/{k}")) for k in ("xmin", "ymin", "xmax", "ymax"))
            if x1 > x0 and y1 > y0:
                boxes.append([x0 - 1, y0 - 1, x1, y1])
                labels.append(self.classes.index(obj.findtext("name")) + 1)
        image = read_rgb(self.root / "JPEGImages" / f"{self.ids[i]}.jpg")
        out = self.transform(image=image, bboxes=boxes, labels=labels)
        boxes = torch.tensor(out["bboxes"], dtype=torch.float32).reshape(-1, 4)
        return out["image"], {"boxes": boxes, "labels": torch.tensor(out["labels"], dtype=torch.long)}


class CamVid(Dataset):
    def __init__(self, root, split):
        self.root, self.split = root, split
        self.files = sorted((root / "images" / split).glob("*.jpg"))
        jitter = [A.HorizontalFlip(), A.RandomBrightnessContrast()] if split == "train" else []
        self.transform = A.Compose([*jitter, A.Normalize(), ToTensorV2()])

    def __len__(self):
        return len(self.files)

    def __getitem__(self, i):
        file = self.files[i]
        mask = cv2.imread(str(self.root / "masks" / self.split / f"{file.stem}.png"), cv2.IMREAD_UNCHANGED)
        out = self.transform(image=read_rgb(file), mask=mask)
        return out["image"], out["mask"].long()


class Stock(L.LightningModule):
    """AdamW with a one-cycle schedule, scoring each validation and test epoch."""

    def __init__(self, net, metric, lr):
        super().__init__()
        self.net, self.metric, self.lr = net, metric, lr

    def training_step(self, batch, _):
        return F.cross_entropy(self.net(batch[0]), batch[1], ignore_index=11)

    def validation_step(self, batch, _):
        self.metric.update(self.net(batch[0]).argmax(1), batch[1])

    def score(self):
        return self.metric.compute()

    def on_validation_epoch_end(self):
        self.log("score", self.score())
        self.metric.reset()

    def test_step(self, batch, index):
        self.validation_step(batch, index)

    def on_test_epoch_end(self):
        self.on_validation_epoch_end()

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.lr)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.lr, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class StockDetector(Stock):
    def training_step(self, batch, _):
        return sum(self.net(*batch).values())

    def validation_step(self, batch, _):
        self.metric.update(self.net(batch[0]), batch[1])

    def score(self):
        return self.metric.compute()["map"]


def classifier(encoder, lr):
    net = timm.create_model(encoder, pretrained=True, num_classes=10)
    return Stock(net, torchmetrics.Accuracy("multiclass", num_classes=10), lr)


def detector(encoder, lr):
    from torchvision.models.detection import FasterRCNN
    from torchvision.models.detection.anchor_utils import AnchorGenerator
    from torchvision.ops import FeaturePyramidNetwork

    class Backbone(torch.nn.Module):
        out_channels = 128

        def __init__(self):
            super().__init__()
            self.body = timm.create_model(encoder, pretrained=True, features_only=True, out_indices=(2, 3, 4))
            self.fpn = FeaturePyramidNetwork(self.body.feature_info.channels(), self.out_channels)

        def forward(self, images):
            return self.fpn(dict(zip("012", self.body(images), strict=True)))

    anchors = AnchorGenerator(((24,), (48,), (96,)), ((0.5, 1.0, 2.0),) * 3)
    net = FasterRCNN(
        Backbone(), 4, min_size=240, max_size=320, rpn_anchor_generator=anchors,
        box_batch_size_per_image=128, rpn_post_nms_top_n_test=150,
    )  # fmt: skip
    return StockDetector(net, torchmetrics.detection.MeanAveragePrecision(backend="faster_coco_eval"), lr)


def segmenter(encoder, lr):
    import segmentation_models_pytorch as smp

    net = smp.Unet(f"tu-{encoder}", classes=11)
    return Stock(net, torchmetrics.JaccardIndex("multiclass", num_classes=11, ignore_index=11), lr)


def as_lists(samples):
    return tuple(map(list, zip(*samples, strict=True)))


TASKS = {
    "classification": (classifier, EuroSat, "eurosat", 64, None),
    "detection": (detector, Bccd, "bccd", 4, as_lists),
    "segmentation": (segmenter, CamVid, "camvid", 8, None),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--encoder", default="resnet18")
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", type=Path, required=True, help="folder holding eurosat, bccd and camvid")
    args = parser.parse_args()
    build, dataset, folder, batch_size, collate = TASKS[args.task]
    gpu = torch.cuda.is_available()

    def loader(split):
        return DataLoader(
            dataset(args.data / folder, split), args.batch_size or batch_size, shuffle=split == "train",
            collate_fn=collate, num_workers=8 if gpu else 0, persistent_workers=gpu, pin_memory=gpu,
            drop_last=split == "train",
        )  # fmt: skip

    L.seed_everything(args.seed, workers=True)
    module = build(args.encoder, args.lr)
    trainer = L.Trainer(
        max_epochs=args.epochs, devices=1, precision="bf16-mixed" if gpu else "32-true", logger=False,
        enable_checkpointing=False, enable_progress_bar=False, num_sanity_val_steps=0,
    )  # fmt: skip
    trainer.fit(module, loader("train"), loader("val"))
    seconds = time.perf_counter() - START
    score = trainer.test(module, loader("test"), verbose=False)[0]["score"]
    run = {"peer": f"stock {args.encoder}", "task": args.task, "epochs": args.epochs}
    print(json.dumps({**run, "seconds": round(seconds, 1), "score": round(score, 4)}))


if __name__ == "__main__":
    main()
