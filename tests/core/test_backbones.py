"""Each family of backbones against transformers' own model, on tiny random configurations."""

import json
import shutil

import pytest
import torch
import transformers
from toy_world import balls, byte_tokenizer
from vlm_world import SETTINGS, logits, untrained, written

from pyro_kacap import Captioner, Feedback, FitSettings
from pyro_kacap.decoding.vlm.prefix import INSTRUCTION
from pyro_kacap.encoders.backbones import qwen3_vl
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.errors import ModelError

pytestmark = pytest.mark.usefixtures("world")

SENTENCE = " A zebu lies on the snow."


@pytest.fixture(scope="module")
def smolvlm(world):
    return world / "encoders" / "SmolVLM-500M-Instruct"


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """Like the published ones it has tied embeddings, spare rows in them, and weights in shards."""
    folder, special = tmp_path_factory.mktemp("qwen"), ("<|vision_start|>", "<|vision_end|>", "<|image_pad|>")
    tokenizer = byte_tokenizer("<|im_end|>", *special)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2], "mrope_interleaved": True}
    text = {"hidden_size": 48, "intermediate_size": 32, "num_hidden_layers": 3, "head_dim": 16, "rope_parameters": rope}
    text |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": tokenizer.get_vocab_size() + 9}
    vision = {"depth": 3, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "patch_size": 2}
    vision |= {"out_hidden_size": 48, "num_position_embeddings": 16, "deepstack_visual_indexes": [0, 1]}
    ids = dict(zip(("vision_start", "vision_end", "image"), map(tokenizer.token_to_id, special), strict=True))
    config = transformers.Qwen3VLConfig(
        text_config=text, vision_config=vision, tie_word_embeddings=True, **{f"{k}_token_id": v for k, v in ids.items()}
    )
    torch.manual_seed(0)
    model = transformers.Qwen3VLForConditionalGeneration(config)
    with torch.no_grad():  # the norms too, or leaving one out would not show
        for parameter in model.parameters():
            parameter.normal_(float(parameter.dim() == 1 and bool(parameter.all())), 0.15)
    model.save_pretrained(folder, max_shard_size="200KB")
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    return folder


def ours(folder, image):
    decoder = untrained(gain=0.0, backbone=str(folder)).decoder
    caption = written(decoder, SENTENCE)
    found = logits(decoder, [caption], features=[decoder.encoders.features([image])[[0]][0]])
    return decoder.encoders.language_model, caption.actions[:-1], found[:, 1:-1]


@pytest.mark.parametrize("kind", ["Idefics3", "SmolVLM"])
def test_with_its_members_shut_it_is_the_stock_smolvlm(smolvlm, tmp_path, kind):
    folder, image = shutil.copytree(smolvlm, tmp_path / kind), balls(1, seed=0)[0][0].resize((32, 32))
    (folder / "config.json").write_text((smolvlm / "config.json").read_text().replace("idefics3", kind.lower()))
    model, tokens, found = ours(folder, image)
    stock = getattr(transformers, f"{kind}ForConditionalGeneration").from_pretrained(folder)
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 32}, "do_image_splitting": False}
    pixels = transformers.Idefics3ImageProcessorPil(**sizes)([image], return_tensors="pt").pixel_values
    tile = f"<fake_token_around_image><global-img>{'<image>' * 4}<fake_token_around_image>"
    prompt = model.encode_template(f"<|im_start|>User:{tile}{INSTRUCTION}<end_of_utterance>\nAssistant:")
    expected = stock(input_ids=torch.tensor([prompt + tokens]), pixel_values=pixels).logits[0]
    torch.testing.assert_close(found, expected[len(prompt) - 1 :, 1:], atol=0.03, rtol=0)


def test_with_its_members_shut_it_is_the_stock_qwen(qwen):
    image = balls(1, seed=0)[0][0].resize((side := 4 * qwen3_vl.SIDE, side))
    model, tokens, found = ours(qwen, image)
    stock = transformers.Qwen3VLForConditionalGeneration.from_pretrained(qwen)
    shape = {"patch_size": 2, "do_resize": False, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    pixels = transformers.Qwen2VLImageProcessorPil(**shape)([image], return_tensors="pt")
    tile = f"<|vision_start|>{'<|image_pad|>' * qwen3_vl.SIDE**2}<|vision_end|>"
    prompt = model.encode_template(f"<|im_start|>user\n{tile}{INSTRUCTION}<|im_end|>\n<|im_start|>assistant\nCaption:")
    ids = torch.tensor([prompt + tokens])
    expected = stock(input_ids=ids, mm_token_type_ids=(ids == stock.config.image_token_id).int(), **pixels).logits[0]
    assert expected.std() > 0.5
    torch.testing.assert_close(found, expected[len(prompt) - 1 :, 1:], atol=0.01, rtol=0)


def test_qwen_is_fitted_taught_and_saved(qwen, records, tmp_path):
    fitted = Captioner.fit(
        records[:24], encoder=str(qwen), settings=FitSettings(decoder="vlm", epochs=6, learning_rate=0.03)
    )
    first, *_, last = (epoch["terms"]["caption"] for epoch in fitted.training["epochs"])
    assert last < 0.8 * first
    taught = fitted.update([Feedback(records[0].image, caption="A dog.", field="dogs")])
    taught.save(tmp_path / "model")
    caption = Captioner.load(tmp_path / "model").caption(records[1].image, "Zebu, 3.5 cm", field="dogs")
    assert caption == taught.caption(records[1].image, "Zebu, 3.5 cm", field="dogs")
    assert sorted(word.text for word in caption.words if word.keyword) == ["3.5 cm", "Zebu"]


def test_prompts_of_several_lengths_in_one_batch_read_as_each_alone():
    decoder, prompts = untrained().decoder, ["Dog.", "maker: a zebu\nA red ball lies on the snow.", "Hot."]
    features = [torch.randn(5, 64, generator=torch.Generator().manual_seed(i)) for i in range(3)]
    captions = [written(decoder, " a red|0", ["hot dog"], image) for image in range(3)]
    alone = [logits(decoder, captions[:1], None, [f], [prompt]) for f, prompt in zip(features, prompts, strict=True)]
    torch.testing.assert_close(logits(decoder, captions, None, features, prompts), torch.cat(alone), atol=0.02, rtol=0)
    assert not torch.allclose(alone[0], logits(decoder, captions[:1], None, features[:1], prompts[2:]), atol=0.02)


@pytest.mark.parametrize(
    ("file", "old", "new", "reason"),
    [
        ("config.json", '"idefics3"', '"llava"', "type 'llava'.*qwen3_vl"),
        ("config.json", '"scale_factor"', '"quantization_config": {}, "scale_factor"', "quantized"),
        ("config.json", '"hidden_act": "silu"', '"layer_types": ["sliding_attention"]', "whole prompt"),
        ("tokenizer.json", "<global-img>", "<other>", "lacks <global-img>"),
        ("tokenizer.json", '"decoder": {\n    "type": "ByteLevel"', '"decoder": {\n    "type": "Fuse"', "bytes"),
    ],
)
def test_a_backbone_that_cannot_work_is_refused_with_the_reason(
    smolvlm, records, tmp_path, monkeypatch, file, old, new, reason
):
    folder = shutil.copytree(smolvlm, tmp_path / "backbone")
    (folder / file).write_text((smolvlm / file).read_text("utf-8").replace(old, new), "utf-8")
    monkeypatch.setattr(Encoders, "features", None)  # before any image is encoded
    with pytest.raises(ModelError, match=reason):
        Captioner.fit(records[:8], encoder=str(folder), settings=SETTINGS)


def test_a_missing_shard_is_named(qwen, records, tmp_path):
    (shard := max(shutil.copytree(qwen, tmp_path / "backbone").glob("*.safetensors"))).unlink()
    with pytest.raises(ModelError, match=shard.name):
        Captioner.fit(records[:8], encoder=str(shard.parent), settings=SETTINGS)
