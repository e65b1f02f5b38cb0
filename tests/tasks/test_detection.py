import pytest
import torch
from torchvision.ops import batched_nms, generalized_box_iou

from cv_pipeline.data.target_batches import BoxBatch
from cv_pipeline.ops.torch_boxes import box_voting, generalised_iou
from cv_pipeline.targets import Decoding
from cv_pipeline.tasks.assignment import assign
from cv_pipeline.tasks.detection_loss import DetectionLoss
from cv_pipeline.tasks.losses import TrainingLabels
from tests.helpers import network_for

LABELS = TrainingLabels("detection", "abc", [1, 1, 1], 3)
LOSS = DetectionLoss(LABELS, overlap_weight=3.0, sides_weight=0.6)


@pytest.fixture(scope="module")
def detector():
    torch.manual_seed(0)
    return network_for("detection", "residual", 3, (64, 96))


@pytest.fixture
def cells(detector):
    return detector(255 * torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0)))


def random_boxes(seed, count):
    """From specks to half the image, with piles of identical boxes in two corners."""
    torch.manual_seed(seed)
    sides = 0.5 + 30 * torch.rand(2, count, 2) ** 4
    start = torch.rand(2, count, 2) * (torch.tensor([96, 64]) - sides)
    boxes = torch.cat([start, start + sides], 2)
    boxes[0, : count // 4], boxes[1, : count // 4] = torch.tensor([0, 0, 1.0, 1]), torch.tensor([0, 63, 1.0, 64])
    return boxes


@pytest.mark.parametrize(("seed", "count"), [(0, 1), (1, 8), (2, 60), (3, 380)])
def test_every_box_gets_a_positive_and_no_cell_gets_two_boxes(cells, seed, count):
    boxes = random_boxes(seed, count)
    wanted = torch.rand(2, count) < 0.9
    chosen, quality = assign(cells, boxes, torch.randint(3, (2, count)), wanted)
    assert torch.equal(quality.amax(2) >= 0.099, wanted)
    for image in range(2):
        positives = chosen[image][quality[image] > 0]
        assert len(positives) == len(positives.unique())


def test_generalised_iou_equals_torchvisions():
    first, second = random_boxes(0, 50)
    assert torch.allclose(generalised_iou(first, second), generalized_box_iou(first, second).diagonal(), atol=1e-5)


def test_bins_and_boxes_are_each_others_reverse(cells):
    numbers, box = torch.tensor([[200], [424]]), torch.tensor([10.0, 5, 60, 50]).expand(2, 1, 4)
    sides = cells.sides.detach().clone()
    sides[[0, 1], numbers[:, 0]] = cells.bins_for(numbers, box).log().flatten(1)
    assert torch.allclose(cells._replace(sides=sides).boxes_at(numbers), box, atol=1e-3)


def test_images_without_boxes_teach_background(cells):
    loss = LOSS(cells, BoxBatch(torch.zeros(2, 1, 4), torch.full((2, 1), -1), torch.zeros(2, 1, dtype=torch.bool)))
    gradient = torch.autograd.grad(loss, cells.logits)[0]
    assert loss.isfinite() and (gradient > 0).all()


def test_an_ignore_region_teaches_nothing(cells):
    region = BoxBatch(
        torch.tensor([0.0, 0, 48, 64]).expand(2, 1, 4),
        torch.zeros(2, 1, dtype=torch.long),
        torch.ones(2, 1, dtype=torch.bool),
    )
    gradient = torch.autograd.grad(LOSS(cells, region), cells.logits)[0]
    assert torch.equal(gradient[0].abs().sum(1) == 0, cells.centres[:, 0] <= 48)


@torch.no_grad()
def test_decoding_is_nms_within_each_class(detector, cells):
    decoding = Decoding(max_boxes=cells.logits[0].numel(), nms_iou=0.3, thresholds=(0.0, 1.0, 0.0))
    boxes, scores, labels, keep = (output[0] for output in detector.decode(cells, decoding))
    every = (
        cells.boxes_at(torch.arange(len(cells.centres)).expand(2, -1))[0]
        .clamp(min=0)
        .minimum(torch.tensor([96, 64, 96, 64]))
    )
    all_scores, all_labels = cells.logits[0].sigmoid().flatten(), torch.arange(3).repeat(len(every))
    expected = batched_nms(every.repeat_interleave(3, 0), all_scores, all_labels, 0.3)
    assert torch.allclose(scores[scores > 0], all_scores[expected])
    assert torch.allclose(boxes[0], every[expected[0] // 3]) and torch.equal(keep, (scores > 0) & (labels != 1))


def test_voting_moves_a_box_towards_those_of_its_class_that_agree_with_it():
    candidates = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 12.5], [0, 0, 12.5, 10], [30, 30, 40, 40]]]).repeat(
        1, 3, 1
    )
    scores, labels = torch.tensor([[0.9, 0.9, 0.9, 0.9] + [0.0] * 8]), torch.tensor([[0, 0, 1, 0] * 3])
    voted = box_voting(candidates[:, :1], labels[:, :1], (candidates, scores, labels), 0.6)
    # The box itself weighs 0.4, and the one at IoU 0.8 weighs 0.2.
    assert voted[0, 0].tolist() == pytest.approx([0, 0, 10, 10 + 2.5 / 3], abs=1e-3)
