import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import sigmoid_focal_loss

from cv_pipeline.tasks.loss_terms import IGNORED
from cv_pipeline.tasks.losses import Mixture, TrainingLabels
from tests.helpers import logged


def mixture(task="classification", counts=(5, 50, 500), **options):
    return Mixture(TrainingLabels(task, "abc"[: len(counts)], counts, 1000), **options)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("shape", [(16,), (2, 5, 7)])
def test_class_terms_equal_their_definitions(shape):
    logits, labels = torch.randn(shape[0], 3, *shape[1:]), torch.randint(-1, 3, shape)
    each = F.cross_entropy(logits, labels, ignore_index=IGNORED, reduction="none")[labels >= 0]
    brier = (logits.softmax(1).movedim(1, -1) - F.one_hot(labels.clamp(min=0), 3)).square().sum(-1)[labels >= 0].mean()
    focal = ((1 - (-each).exp()) ** 1.5 * each).mean()

    def torchs(weights=None, **options):
        return F.cross_entropy(logits, labels, weights and torch.tensor(weights), ignore_index=IGNORED, **options)

    for options, expected in [
        ({"cross_entropy": 1, "label_smoothing": 0.1}, torchs(label_smoothing=0.1)),
        ({"cross_entropy": 1, "balance": 1}, torchs([100.0, 10, 1])),
        ({"cross_entropy": 1, "class_weights": {"b": 7}}, torchs([1.0, 7, 1])),
        ({"cross_entropy": 1, "reduction": "sum"}, torchs(reduction="sum")),
        ({"focal": 1, "gamma": 1.5}, focal),
        ({"mse": 1}, brier),
        ({"mse": 0.5, "focal": 2, "gamma": 1.5}, 0.5 * brier + 2 * focal),
    ]:
        assert torch.allclose(mixture(**options)(logits, labels), expected), options


def test_tag_terms_equal_their_definitions():
    logits, present = torch.randn(16, 3), torch.rand(16, 3) < 0.3
    truth, odds = present.float(), torch.tensor([995 / 5, 950 / 50, 1])
    balanced = F.binary_cross_entropy_with_logits(logits, truth, pos_weight=odds, reduction="sum")
    for options, expected in [
        ({"cross_entropy": 1}, F.binary_cross_entropy_with_logits(logits, truth)),
        ({"cross_entropy": 1, "balance": 1}, balanced / torch.where(present, odds, 1).sum()),
        ({"focal": 1}, sigmoid_focal_loss(logits, truth, alpha=-1, reduction="mean")),
        ({"mse": 1, "reduction": "sum"}, F.mse_loss(logits.sigmoid(), truth, reduction="sum")),
    ]:
        assert torch.allclose(mixture("multilabel", **options)(logits, present), expected), options
    assert (
        mixture("multilabel", dice=1)(40 * truth - 20, present) < 0.2 < mixture("multilabel", dice=1)(logits, present)
    )


@pytest.mark.parametrize(("term", "torchs"), [("mse", F.mse_loss), ("l1", F.l1_loss), ("huber", F.huber_loss)])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_value_terms_equal_torchs_and_pass_over_missing_values(term, torchs, reduction):
    outputs, values = torch.randn(16, 3, requires_grad=True), 2 * torch.randn(16, 3)
    known = torch.rand(16, 3) < 0.8
    loss = mixture("regression", reduction=reduction, **{term: 1})(outputs, values.masked_fill(~known, torch.nan))
    loss.backward()
    assert torch.allclose(loss, torchs(outputs[known], values[known], reduction=reduction))
    assert (outputs.grad[~known] == 0).all()


def test_dice_is_small_when_right_large_when_wrong_and_blind_to_void():
    labels, dice = torch.tensor([0, 1, IGNORED]).repeat(1, 200, 1), mixture(counts=(1, 1), dice=1)
    logits = 20 * F.one_hot(labels.clamp(min=0)).permute(0, 3, 1, 2).float()
    assert dice(logits, labels) < 0.01 and dice(-logits, labels) > 0.99


def test_an_all_void_batch_has_a_finite_loss_and_no_gradient():
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    every = mixture(counts=(1, 0, 3), cross_entropy=1, focal=1, dice=1, mse=1, balance=0.5, label_smoothing=0.1)
    loss = every(logits, torch.full((2, 4, 4), IGNORED))
    loss.backward()
    assert loss == 0 and (logits.grad == 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("classification", ["loss=focal", "loss.mse=0.5", "loss.class_weights={ring:3}"]),
        ("segmentation", ["loss=dice", "loss.focal=1", "loss.reduction=sum"]),
        ("detection", ["loss=boxes_focal", "loss.balance=0.5"]),
        ("multilabel", ["loss=focal", "loss.balance=1"]),
        ("regression", ["loss=l1", "loss.mse=0.1"]),
    ],
)
def test_a_chosen_loss_is_the_one_that_trains(quick, task, options):
    chosen, default = (float(logged(quick(task, *one).folder, "train/loss")[0]["train/loss"]) for one in (options, []))
    assert chosen > 0 and chosen != pytest.approx(default, rel=0.01)


@pytest.mark.parametrize(
    ("task", "option", "cause"),
    [
        (
            "regression",
            "loss=cross_entropy",
            "cross_entropy does not suit regression. Choose or mix from: mse, l1, huber",
        ),
        ("regression", "loss.balance=1", "balance does not suit"),
        ("classification", "loss=huber", "huber does not suit classification"),
        ("classification", "loss=boxes", "does not suit"),
        ("detection", "loss=focal", "loss=boxes_focal"),
        ("classification", "loss=mixture", "no term"),
        ("classification", "+loss.hinge=1", "hinge does not suit"),
        ("classification", "loss.reduction=max", "mean or sum"),
        ("classification", "loss.class_weights={cat:2}", "names cat"),
        ("classification", "loss.class_weights={ring:lots}", "numbers from 0"),
    ],
)
def test_a_loss_that_does_not_suit_is_refused(refused, small, task, option, cause):
    assert cause in refused("train", *small[task], option)
