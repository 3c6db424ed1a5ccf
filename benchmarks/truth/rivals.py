"""Other ways to teach the pretrained decoder's backbone a field. Each learns from the person's captions."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from pyro_kacap.decoding.vlm.prefix import INSTRUCTION
from pyro_kacap.encoders.backbones.family import library_model
from pyro_kacap.encoders.backbones.language_model import LanguageModel
from pyro_kacap.encoders.devices import fast_precision
from pyro_kacap.learning.svi import seeded

Labels = Sequence[tuple[Tensor, str]]  # an image's features, and its caption
Writer = Callable[[Tensor], list[str]]

_PASSES, _BATCH, _RATE, _RANK = 3, 8, 1e-3, 8
_SHOTS, _BEAM, _AT_ONCE = 3, 4, 8


def nearest_caption(model: LanguageModel, labels: Labels) -> Writer:
    return lambda images: [captions[0] for captions in _nearest(labels, images, 1)]


def few_shot(model: LanguageModel, labels: Labels) -> Writer:
    """The captions of the nearest taught images stand in the prompt."""

    def write(images: Tensor) -> list[str]:
        prompts = [
            _prompt(
                model, image, "\nCaptions of similar images:\n" + "\n".join(shots) + "\nWrite this image's caption."
            )
            for image, shots in zip(images, _nearest(labels, images, _SHOTS), strict=True)
        ]
        return _generate(_llama(model), model, prompts, labels, beam=1)

    return write


def lora(model: LanguageModel, labels: Labels) -> Writer:
    """PEFT's, on every linear layer of the language model, with as many passes and as large batches as kacap's."""
    from peft import LoraConfig, get_peft_model

    rng = random.Random(0)
    order = [label for _ in range(_PASSES) for label in rng.sample(list(labels), len(labels))]
    batches = [order[start : start + _BATCH] for start in range(0, len(order), _BATCH)]
    with seeded(0):
        config = LoraConfig(r=_RANK, lora_alpha=2 * _RANK, target_modules="all-linear")
        network = get_peft_model(_llama(model), config)
    optimizer = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], _RATE)
    decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 4, 1 - step / len(batches)))
    for batch in batches:
        targets = [torch.tensor([*model.encode(f" {caption}"), model.end]) for _, caption in batch]
        rows = [
            torch.cat([_prompt(model, image), model.embedded(target[:-1].tolist())])
            for (image, _), target in zip(batch, targets, strict=True)
        ]
        wanted = pad_sequence(targets, batch_first=True, padding_value=-100)
        with fast_precision(wanted.device):
            logits = network(inputs_embeds=pad_sequence(rows, batch_first=True), logits_to_keep=wanted.shape[1]).logits
        F.cross_entropy(logits.float().flatten(0, 1), wanted.flatten()).backward()
        optimizer.step()
        decay.step()
        optimizer.zero_grad()
    merged = network.merge_and_unload()
    return lambda images: _generate(merged, model, [_prompt(model, image) for image in images], labels, _BEAM)


def _llama(model: LanguageModel) -> Any:
    """Transformers' own, without the vision tower."""
    from transformers import LlamaForCausalLM

    whole = library_model(model.folder)
    with torch.device("meta"):
        network = LlamaForCausalLM(whole.config.text_config)
    network.model, network.lm_head = whole.model.text_model, whole.lm_head
    return network.eval()


def _nearest(labels: Labels, images: Tensor, count: int) -> list[list[str]]:
    taught = F.normalize(torch.stack([features[0] for features, _ in labels]), dim=-1)
    return [[labels[i][1] for i in row] for row in (images[:, 0] @ taught.T).topk(count).indices.tolist()]


def _prompt(model: LanguageModel, image: Tensor, instruction: str = INSTRUCTION) -> Tensor:
    chat = model.family.chat
    before, after = map(model.encode_template, (chat.before_image, f"{chat.after_image}{instruction}{chat.turn}:"))
    return torch.cat([model.embedded(before), image[1:, : model.config.hidden_size], model.embedded(after)])


@torch.no_grad()
def _generate(network: Any, model: LanguageModel, prompts: list[Tensor], labels: Labels, beam: int) -> list[str]:
    """Like kacap's search, it repeats no run of words, and writes no more than the longest label."""
    texts, longest = [], max(len(model.encode(f" {caption}")) for _, caption in labels)
    for chunk in (prompts[start : start + _AT_ONCE] for start in range(0, len(prompts), _AT_ONCE)):
        written = fast_precision(chunk[0].device)(network.generate)(
            inputs_embeds=pad_sequence(chunk, batch_first=True, padding_side="left"),
            attention_mask=pad_sequence([torch.ones(len(row)) for row in chunk], batch_first=True, padding_side="left"),
            num_beams=beam,
            max_new_tokens=min(longest, 64),
            max_length=None,
            no_repeat_ngram_size=4,
            eos_token_id=model.end,
            pad_token_id=model.end,
        )
        texts += [model.decode(tuple(row)).strip().partition("\n")[0] for row in written.tolist()]
    return texts


RIVALS = {"LoRA": lora, "nearest caption": nearest_caption, "few-shot prompt": few_shot}
