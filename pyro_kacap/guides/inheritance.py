"""Where a model's prior and its guide's starting point come from: from nothing, or from a learned guide (Eq. 20)."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pyro_kacap.guides.mean_field import BankGuide, CaptionGuide, WordGuide
from pyro_kacap.models import BankPrior, BankShape, CaptionModel, Network, Tempering, WordPrior
from pyro_kacap.models.distributions import CERTAIN

OPEN_LOGIT = 3.0  # a new member starts open with probability 0.95
INITIAL_SPREAD = 0.15  # its weights' posterior scale, as a share of their natural size


@torch.no_grad()
def initial_pair(network: Network, tempering: Tempering) -> tuple[CaptionModel, CaptionGuide]:
    """The model under its stick-breaking prior, and a guide in which every mask is open."""
    priors, guides = {}, {}
    for name, shape in network.banks().items():
        priors[name] = BankPrior(shape.members, shape.prior_scale)
        guides[name] = BankGuide(shape.members, len(shape.prior_scale))
        wake_members(guides[name], torch.arange(shape.members), shape)
        if network.pretrained:
            guides[name].loc[:, shape.outputs] = 0
    word_prior, word_guide = _no_words(network)
    return CaptionModel(network, priors, word_prior, tempering), CaptionGuide(guides, word_guide, tempering)


@torch.no_grad()
def inherit(
    model: CaptionModel,
    guide: CaptionGuide,
    network: Network,
    tempering: Tempering,
    *,
    field: int,
    wake: dict[str, int],
    words: Sequence[int],
) -> tuple[CaptionModel, CaptionGuide]:
    """A new model whose prior is ``guide``, and a new guide that starts there. Both are on the CPU.

    Active members inherit the guide, and dormant ones return to the stick-breaking prior. ``wake`` says how many
    dormant "units" and "tokens" of each layer start open, for images of ``field``, or how many of one bank by its name.
    A bank with too few is widened. ``words`` get offsets in that field.
    """
    priors, guides = {}, {}
    for name, shape in network.banks().items():
        woken = wake.get(name, wake.get(name.rpartition("_")[2], 0))
        priors[name], guides[name] = inherit_bank(model.banks[name], guide.banks[name], shape, field, woken)
    word_prior, word_guide = _inherit_words(model.words, guide.words, field, words)
    return CaptionModel(network, priors, word_prior, tempering), CaptionGuide(guides, word_guide, tempering)


@torch.no_grad()
def inherit_bank(
    before: BankPrior, old: BankGuide, shape: BankShape, field: int, wake: int
) -> tuple[BankPrior, BankGuide]:
    learned = {name: value.cpu() for name, value in old.state_dict().items()}
    active = old.active.cpu().nonzero().squeeze(1)
    members = max(len(before.owner), len(active) + wake)

    prior = BankPrior(members, shape.prior_scale)
    places = torch.arange(members).clamp_max(len(before.owner) - 1)  # added members take the last one's sticks
    prior.stick_a, prior.stick_b = before.stick_a.cpu()[places], before.stick_b.cpu()[places]
    prior.inherited[active] = True
    prior.owner[active] = before.owner.cpu()[active]
    prior.mask_logit[active] = learned["mask_logit"][active]
    prior.loc[active] = learned["loc"][active]
    prior.scale[active] = learned["log_scale"][active].exp()
    prior.inherited_sticks[:, active] = torch.stack([learned["log_stick_a"], learned["log_stick_b"]])[:, active].exp()

    guide = BankGuide(members, prior.loc.shape[1])
    guide.log_scale.copy_(prior.scale.log())
    guide.mask_logit.fill_(-CERTAIN)
    for name, value in guide.state_dict().items():
        value[active] = learned[name][active]

    # Gradients alone would never wake a member: its mask is shut and its weights are the prior's noise.
    woken = (~prior.inherited).nonzero().squeeze(1)[:wake]
    prior.owner[woken] = field
    wake_members(guide, woken, shape)
    guide.loc[woken, shape.outputs] = 0
    return prior, guide


@torch.no_grad()
def wake_members(guide: BankGuide, members: Tensor, shape: BankShape) -> None:
    guide.loc[members] = shape.initial_rows(len(members))
    guide.log_scale[members] = (shape.fan_in_scale * INITIAL_SPREAD).log()
    guide.mask_logit[members] = OPEN_LOGIT
    # Sticks this long leave the last member about an even chance, so the first steps do not slam the tail shut.
    guide.log_stick_a[members] = math.log(len(members) + 1)


def _inherit_words(
    old_prior: WordPrior, old: WordGuide, field: int, words: Sequence[int]
) -> tuple[WordPrior, WordGuide]:
    known = set(old_prior.word[old_prior.owner == field].tolist())
    new = torch.tensor(sorted(set(words) - known), dtype=torch.long)
    kept, row_length = old.loc.shape
    prior = WordPrior(
        torch.cat([old_prior.word.cpu(), new]),
        torch.cat([old_prior.owner.cpu(), torch.full_like(new, field)]),
        row_length - 1,
    )
    prior.loc[:kept], prior.scale[:kept] = old.loc, old.log_scale.exp()
    guide = WordGuide(len(prior.word), row_length)
    guide.loc.copy_(prior.loc)
    guide.log_scale[:kept] = old.log_scale
    guide.log_scale[kept:] = (prior.scale[kept:] * INITIAL_SPREAD).log()
    return prior, guide


@torch.no_grad()
def without_updates(model: CaptionModel, guide: CaptionGuide) -> tuple[CaptionModel, CaptionGuide]:
    """A copy in which every member that was woken for a later field is dormant again, and no word has an offset."""
    banks = copy.deepcopy(guide.banks)
    for name, bank in banks.items():
        bank.mask_logit[model.banks[name].owner != 0] = -CERTAIN
    words, word_guide = _no_words(model.network)
    fitted = CaptionModel(model.network, model.banks, words, model.tempering)
    return fitted, CaptionGuide(banks, word_guide, guide.tempering)


@torch.no_grad()
def without_field(model: CaptionModel, guide: CaptionGuide, field: int) -> tuple[CaptionModel, CaptionGuide]:
    """A copy in which that field's members are dormant and blank, and its words have no offsets."""
    priors, banks, kept = copy.deepcopy(model.banks), copy.deepcopy(guide.banks), model.words.owner != field
    for name, bank in banks.items():
        own = priors[name].owner == field
        bank.mask_logit[own], bank.loc[own], priors[name].owner[own] = -CERTAIN, 0, 0
    words = WordPrior(model.words.word[kept], model.words.owner[kept], model.network.word_width)
    word_guide = WordGuide(*words.loc.shape)
    word_guide.load_state_dict({name: value[kept] for name, value in guide.words.state_dict().items()})
    return CaptionModel(model.network, priors, words, model.tempering), CaptionGuide(banks, word_guide, guide.tempering)


def _no_words(network: Network) -> tuple[WordPrior, WordGuide]:
    nothing = torch.zeros(0, dtype=torch.long)
    return WordPrior(nothing, nothing, network.word_width), WordGuide(0, network.word_width + 1)
