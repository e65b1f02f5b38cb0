"""From the plan to a LightningModule and a DataModule."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from cv_pipeline.build.factories import factory, own_arguments, subclass
from cv_pipeline.build.features import frozen_encoder
from cv_pipeline.build.network import starting_network
from cv_pipeline.build.plan import Plan
from cv_pipeline.build.scoring import scorer_maker
from cv_pipeline.build.teacher import teacher_of
from cv_pipeline.config.section import refusal, settled
from cv_pipeline.config.sections import Component, Config
from cv_pipeline.data.augment.batch_stage import Augment
from cv_pipeline.data.loading.datamodule import PackDataModule
from cv_pipeline.errors import InputError, some
from cv_pipeline.nets.seeding import borrowed_generator
from cv_pipeline.records import Dataset
from cv_pipeline.tasks.base import MakeOptimizer, TaskModule
from cv_pipeline.tasks.fitted import FittedModule
from cv_pipeline.tasks.losses import TrainingLabels
from cv_pipeline.tasks.schedule import Schedule


def _data_module(plan: Plan) -> PackDataModule:
    config = plan.config
    amounts = config.augment.to_values() if config.augment else {"zoom": [1.0], "transforms": []}
    zoom, transforms = amounts.pop("zoom"), amounts.pop("transforms")
    if not isinstance(transforms, list):
        raise refusal("augment.transforms", transforms, "a list of Albumentations transforms")
    module = PackDataModule(
        plan.data,
        batch_size=settled(config.data.batch_size),
        augment=Augment(zoom=(min(zoom), max(zoom)), **amounts),
        transforms=transforms,
        seed=config.seed,
    )
    if module.stage:
        # A transform that cannot work is found before the run leaves anything behind.
        module.first_batch()
    return module


def _loss(component: Component | None, dataset: Dataset) -> torch.nn.Module:
    if component is None:
        raise refusal("loss", None, "a section with a _target_")
    make, task = factory(component, "loss"), dataset.task
    if task not in getattr(make.func, "tasks", [task]):
        raise InputError(f"The loss {make.func.__name__} does not suit {task}. Leave out loss= to get the task's own.")
    if make.func.__module__.startswith("cv_pipeline.tasks."):
        for name in make.keywords.keys() - {"class_weights", "reduction"}:
            value, most = make.keywords[name], 1 if name == "label_smoothing" else 100
            if type(value) not in (int, float) or not 0 <= value <= most:
                raise refusal(f"loss.{name}", value, f"a number from 0 to {most}")
    labels = TrainingLabels(task, dataset.classes, dataset.label_counts("train").tolist(), len(dataset.splits["train"]))
    loss: torch.nn.Module = make(**({"labels": labels} if "labels" in inspect.signature(make).parameters else {}))
    return loss


def _optimizer(config: Config) -> MakeOptimizer:
    make = factory(config.optimizer, "optimizer")
    if make.keywords.get("fused") and config.trainer.gradient_clip_val:
        # Lightning cannot clip for an optimiser that unscales gradients itself.
        make.keywords["fused"] = False
    try:
        make([torch.nn.Parameter(torch.zeros(1))])
    except (TypeError, ValueError) as error:
        raise InputError(f"{make.func.__name__} refuses the optimizer.* options: {error}") from None
    return make


def _metrics(config: Config) -> dict[str, Any]:
    """Each is an import path, or a section with that as its `_target_`."""
    sections = {
        name: value if isinstance(value, Mapping) else {"_target_": value}
        for name, value in config.metrics.items()
        if value is not None
    }
    for name, section in sections.items():
        if "_target_" not in section:
            raise InputError(
                f"metrics.{name} names no class. Give 'metrics.{name}={{_target_:torchmetrics.…,KEY:VALUE}}'."
            )
    return {name: factory(Component.parse(one, f"metrics.{name}"), f"metrics.{name}") for name, one in sections.items()}


def _gradient_descent(config: Config, dataset: Dataset) -> dict[str, Any]:
    return {
        "loss": _loss(config.loss, dataset),
        "optimizer": _optimizer(config),
        "schedule": Schedule(warmup=config.schedule.warmup, decay=config.schedule.decay),
        "batch_size": settled(config.data.batch_size),
    }


def _task_module(plan: Plan) -> FittedModule:
    config, dataset, recipe = plan.config, plan.data.dataset, plan.config.recipe
    assert recipe is not None
    module_class = subclass(recipe.module, "recipe.module", FittedModule)
    learns = issubclass(module_class, TaskModule)
    for name, method in inspect.getmembers(module_class, inspect.isfunction):
        if getattr(method, "__isabstractmethod__", False):
            raise InputError(f"recipe.module={recipe.module} must define {name}. See docs/extending.md.")
    for name in ("accumulate_grad_batches", "gradient_clip_val"):
        if not learns and config.trainer.get(name) not in (None, 0, 1 if "batches" in name else 0):
            raise InputError(f"{module_class.__name__} has no gradients. Leave out trainer.{name}.")
    if not learns and (config.schedule.keep == "loss" or config.schedule.target_loss is not None):
        raise InputError(f"{module_class.__name__} has no loss. Leave out schedule.keep and schedule.target_loss.")
    scorer = scorer_maker(config, dataset, dataset.classes, quick=True)
    own = own_arguments(module_class, TaskModule if learns else FittedModule, recipe.arguments)
    if unused := recipe.arguments.keys() - own.keys() - scorer.keywords.keys():
        raise InputError(
            f"Neither {module_class.__name__} nor {scorer.func.__name__} takes {some(sorted(unused))}. "
            "Remove it from recipe.*, or name it in a constructor."
        )
    parts = {"scorer": scorer, "metrics": _metrics(config), **(_gradient_descent(config, dataset) if learns else {})}
    try:
        inspect.signature(module_class).bind(None, None, **parts, **own)
    except TypeError as error:
        raise InputError(f"recipe.* does not suit {module_class.__name__}: {error}.") from None
    # Seeded apart, so that a loss which draws weights of its own does not change the network's.
    with borrowed_generator(config.seed):
        module: FittedModule = module_class(*starting_network(plan), **parts, **own)
    return module


def assemble(plan: Plan) -> tuple[FittedModule, PackDataModule]:
    with borrowed_generator(plan.config.seed):
        data, module = _data_module(plan), _task_module(plan)
        data.frozen = frozen_encoder(plan, module.card, module.network)
        if isinstance(module, TaskModule):
            data.teacher, module.teacher_weight = teacher_of(plan, module.network), plan.config.model.teacher_weight
        if plan.config.metrics:
            module.try_metrics(data.first_batch("val"))
    return module, data
