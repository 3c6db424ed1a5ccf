"""Tiny encoders and a drawn captioning task, so that the real code runs in seconds with no download."""

import io
import json
import random
import re
import string

import sentencepiece
import timm
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    Idefics3Config,
    Idefics3ForConditionalGeneration,
    SiglipConfig,
    SiglipImageProcessorPil,
    SiglipModel,
)

from pyro_kacap import FitSettings, Record
from pyro_kacap.decoding import Example, Posterior, decoder_class
from pyro_kacap.fields.router import Router
from pyro_kacap.guides import initial_pair
from pyro_kacap.models import Tempering
from pyro_kacap.models.transformer import Architecture
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.tokens import tokenize

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
GROUNDS = {"snow": (245, 245, 245), "coal": (15, 15, 15)}
SCANS = {"MRI": (255, 220, 0), "PET": (255, 0, 255)}
SMALL = {"width": 32, "layers": 1, "units": 32, "pseudo_tokens": 4}
SETTINGS = FitSettings(epochs=12, learning_rate=6e-3, **SMALL)


def write_siglip(folder):
    torch.manual_seed(0)
    tower = {"hidden_size": 48, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {**tower, "vocab_size": 40, "max_position_embeddings": 12, "bos_token_id": None, "eos_token_id": 1}
    model = SiglipModel(SiglipConfig(text_config=text, vision_config={**tower, "image_size": 24, "patch_size": 8}))
    torch.nn.init.normal_(model.text_model.embeddings.token_embedding.weight)
    model.save_pretrained(folder)
    SiglipImageProcessorPil(size={"height": 24, "width": 24}).save_pretrained(folder)
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(string.ascii_lowercase)]),
        model_writer=pieces,
        model_type="char",
        vocab_size=30,
        minloglevel=2,
    )
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        (folder / name).write_text("{}")


def byte_tokenizer(*special):
    """It has a token for each word of the balls' captions, and spells the rest in pieces."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|endoftext|>", "<|im_start|>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([*(f" {caption}" for _, caption in balls(6, 0)), " a with dog hot sand"], trainer)
    tokenizer.add_special_tokens([*special])
    return tokenizer


def write_backbone(folder, seed=0):
    """A random SmolVLM."""
    tokenizer = byte_tokenizer("<global-img>", "<fake_token_around_image>", "<image>", "<end_of_utterance>")
    torch.manual_seed(seed)
    text = {
        "model_type": "llama",
        "hidden_size": 64,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "pad_token_id": 0,
    }
    text |= {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "vocab_size": tokenizer.get_vocab_size(),
        "initializer_range": 0.1,
    }
    vision = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "image_size": 32,
        "patch_size": 8,
    }
    config = Idefics3Config(
        text_config=text,
        vision_config=vision,
        scale_factor=2,
        image_token_id=tokenizer.token_to_id("<image>"),
        pad_token_id=0,
    )
    model = Idefics3ForConditionalGeneration(config)
    torch.nn.init.normal_(model.lm_head.weight, std=0.4)  # or no token could become certain
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))


def write_timm(folder, architecture):
    torch.manual_seed(0)
    model = timm.create_model(architecture)
    folder.mkdir(parents=True)
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {"architecture": architecture, "pretrained_cfg": {**model.pretrained_cfg, "url": ""}}
    (folder / "config.json").write_text(json.dumps(config))


def _jittered(colour, rng):
    return tuple(min(255, max(0, value + rng.randint(-15, 15))) for value in colour)


def ball(colour, ground, rng):
    image = Image.new("RGB", (24, 24), _jittered(GROUNDS[ground], rng))
    x, y = rng.randint(1, 5), rng.randint(1, 5)
    ImageDraw.Draw(image).ellipse((x, y, x + 17, y + 17), _jittered(COLOURS[colour], rng))
    return image, f"A {colour} ball lies on the {ground}."


def scan(kind, rng):
    return Image.new("RGB", (24, 24), _jittered(SCANS[kind], rng)), f"Axial {kind} shows a 3.5 cm lesion."


def balls(count, seed):
    rng = random.Random(seed)
    return [ball(list(COLOURS)[i % 3], list(GROUNDS)[i % 2], rng) for i in range(count)]


def scans(count, seed):
    rng = random.Random(seed)
    return [scan(list(SCANS)[i % 2], rng) for i in range(count)]


def write_records(folder, pairs):
    folder.mkdir(parents=True, exist_ok=True)
    for i, (image, _) in enumerate(pairs):
        image.save(folder / f"{i}.png")
    return [Record(folder / f"{i}.png", caption) for i, (_, caption) in enumerate(pairs)]


def random_posterior(words, *, seed=0, gain=1.0, longest=6, tempering=None, decoder="mc3", **shape):
    """An untrained model with half its masks shut. ``gain`` scales every weight."""
    torch.manual_seed(seed)
    vocabulary = Vocabulary(words)
    sizes = {"width": 8, "layers": 2, "units": 6, "pseudo_tokens": 4, "dropout": 0.0, "feature_dropout": 0.0, **shape}
    size = len(vocabulary)
    kind = decoder_class(decoder)
    network = kind.network_class(
        Architecture(
            feature_tokens=3, feature_width=5, meaning_width=5, aligned=True, fitted_words=size, words=size, **sizes
        ),
        vocabulary,
    )
    model, guide = initial_pair(network, tempering or Tempering())
    with torch.no_grad():
        network.lexicon.meanings.normal_()
        for parameter in network.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter)).mul_(gain)
        for bank in guide.banks.values():
            bank.mask_logit.copy_(torch.rand_like(bank.mask_logit) + 0.1)[::2].neg_()
    return Posterior(
        kind(model, guide, RandomEncoders()), router(torch.eye(5)[:1], [0], 0.0), longest, capitalized=True
    )


def router(landmarks, fields, familiar_above):
    width = landmarks.shape[1]
    return Router(
        torch.zeros(3, width), torch.ones(3, width), landmarks, torch.tensor(fields), familiar_above, 0.0, 0.0
    )


def example(text, keywords=(), weights=None, seed=0):
    features = torch.randn(3, 5, generator=torch.Generator().manual_seed(seed))
    return Example(features.numpy(), tokenize(text), tuple(keywords), weights)


class RandomEncoders:
    device = torch.device("cpu")

    def meanings(self, words, progress=False):
        return torch.stack([torch.tensor([random.Random(f"{word}{i}").gauss() for i in range(5)]) for word in words])


def placed_keywords(caption, skip=0):
    """In the caption's order, and as typed: only one that opens a sentence may have gained a capital."""
    capitals = {keyword[0].upper() + keyword[1:]: keyword for keyword in caption.keywords}
    opens = [True, *(word.text[-1] in ".!?" for word in caption.words)]
    found = [(word.text, first) for word, first in zip(caption.words, opens, strict=False) if word.keyword]
    found = found[skip and caption.words[0].keyword :]
    return [capitals.get(text, text) if first and text not in caption.keywords else text for text, first in found]


def holds(text, keyword, after=""):
    """``after`` is a pattern that must follow."""
    opening = rf"(^|[.!?] ){re.escape(keyword[0].upper() + keyword[1:])}"
    return bool(re.search(f"({re.escape(keyword)}|{opening}){after}", text))
