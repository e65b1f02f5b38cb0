"""From the plan to a model card and its network, with the weights that it starts from."""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cv_pipeline.build.dataset import options_to_store
from cv_pipeline.build.fine_tuning import start_from
from cv_pipeline.build.plan import Plan
from cv_pipeline.build.predictor import own_code, with_box_options
from cv_pipeline.build.scoring import untuned_decoding
from cv_pipeline.config.section import settled
from cv_pipeline.data.dataset.history import History
from cv_pipeline.errors import InputError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.model_file import build_network, check_own_code
from cv_pipeline.nets.encoders import BUILT_IN
from cv_pipeline.nets.network import Network, OwnCode
from cv_pipeline.nets.pretrained import find_pretrained, timm_architecture
from cv_pipeline.nets.seeding import borrowed_generator
from cv_pipeline.nets.spec import OWN, Architecture
from cv_pipeline.nets.timm_encoder import TimmEncoder
from cv_pipeline.nets.vit_encoder import HybridEncoder, ViTEncoder


def _encoder_name(name: str) -> str:
    return name if name in BUILT_IN else timm_architecture(name)


def _architecture(plan: Plan, own: OwnCode) -> Architecture:
    model, source = plan.config.model, plan.source
    name = OWN if own.architecture else model.architecture
    options = {**model.options, **({"points": len(names)} if (names := plan.data.dataset.skeleton.names) else {})}
    window = settled(plan.config.augment.window) if plan.config.augment else None
    if source is None:
        return Architecture(
            name=name,
            options=options,
            encoder=OWN if own.encoder else _encoder_name(model.encoder),
            width=model.width,
            depth=model.depth,
            min_stride=min(settled(model.max_stride), settled(model.min_stride)),
            max_stride=settled(model.max_stride),
            token_stride=settled(model.token_stride),
            stem=model.stem and _encoder_name(model.stem),
            window=window,
            bottom_up=settled(model.bottom_up),
            refine=settled(model.refine),
        )
    theirs = replace(source.architecture, window=window or source.architecture.window)
    if name == theirs.name and source.task == plan.data.dataset.task:
        return replace(theirs, options={**theirs.options, **options})
    min_stride = min(theirs.max_stride, settled(model.min_stride))
    stem, refine = model.stem and theirs.stem, settled(model.refine)
    return replace(theirs, name=name, options=options, min_stride=min_stride, stem=stem, refine=refine)


def _card(plan: Plan, own: OwnCode) -> ModelCard:
    dataset, model = plan.data.dataset, plan.config.model
    decoding = untuned_decoding(plan.config, dataset)
    return ModelCard(
        task=dataset.task,
        classes=dataset.classes,
        # The training file's ids come first, and win.
        category_ids=dict(ChainMap(*dataset.coco_ids().classes.values())),
        architecture=_architecture(plan, own),
        resize=plan.data.size.resize,
        decoding=with_box_options(decoding, model),
        keeps_scale=dataset.kind.spatial and not plan.data.size.resize.tiled,
        data=options_to_store(plan.options),
        history=History.of([*dataset.samples, *dataset.pseudo_labelled]).after(plan.history).to_json(),
        starting_weights=plan.source.starting_weights if plan.source else None,
    )


def _random_share(network: Network, build: Callable[[], Network]) -> float:
    """timm passes over the weights that a file lacks. They show by being different when it builds the model again."""
    with borrowed_generator():
        pairs = list(zip(*(one.encoder.body.parameters() for one in (network, build())), strict=True))  # type: ignore[union-attr]
    return float(
        sum(ours.numel() for ours, theirs in pairs if not ours.equal(theirs)) / sum(one.numel() for one, _ in pairs)
    )


def _with_pretrained_encoder(plan: Plan, card: ModelCard, own: OwnCode) -> tuple[ModelCard, Network]:
    model = plan.config.model
    pretrained = find_pretrained(model.encoder, model.weights)
    card = replace(
        card,
        architecture=replace(card.architecture, mean=pretrained.mean, std=pretrained.std),
        starting_weights={"name": pretrained.name, "licence": pretrained.licence},
    )
    try:
        network = build_network(card, own, pretrained.file)
    except Exception as error:
        if isinstance(error, InputError) or model.weights is None:
            raise
        raise InputError(
            f"model.weights={model.weights} does not hold timm's weights for {model.encoder}. Name its model.encoder."
        ) from error
    if model.weights and (share := _random_share(network, partial(build_network, card, own, pretrained.file))) > 0.1:
        raise InputError(
            f"model.weights={model.weights} lacks {share:.0%} of the weights of {model.encoder}, by timm's names for "
            "them. Name the model.encoder that it is for."
        )
    if isinstance(network.encoder, HybridEncoder) and model.stem and model.stem not in BUILT_IN:
        stem = find_pretrained(model.stem, None)
        loaded = TimmEncoder(timm_architecture(model.stem), settled(model.max_stride), network.padded_size, stem.file)
        network.encoder.stem.load_state_dict(loaded.state_dict())
        names, licences = zip((pretrained.name, pretrained.licence), (stem.name, stem.licence), strict=True)
        starting = {"name": " and ".join(names), "licence": " and ".join(dict.fromkeys(licences))}
        card = replace(card, starting_weights=starting)
    return card, network


def starting_network(plan: Plan) -> tuple[ModelCard, Network]:
    own = own_code(plan.config.model)
    card = _card(plan, own)
    if plan.source:
        check_own_code(path := plan.config.file("weights"), card, own)
        start_from(network := build_network(card, own), card, own, path, plan.source)
    elif plan.config.model.pretrained:
        card, network = _with_pretrained_encoder(plan, card, own)
    else:
        network = build_network(card, own)
    if isinstance(network.encoder, ViTEncoder):
        network.encoder.train_last_blocks(settled(plan.config.model.trained_blocks))
    is_plain_transformer = type(network.encoder) is ViTEncoder
    if (frozen := settled(plan.config.model.frozen)) and not is_plain_transformer:
        network.freeze(frozen)
    return card, network
