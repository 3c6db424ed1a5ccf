import weakref
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import toy_world
from toy_world import balls
from transformers import GemmaTokenizer, SiglipConfig, SiglipImageProcessorPil, SiglipModel

from pyro_kacap import Captioner
from pyro_kacap.data import image_digest, store_image
from pyro_kacap.encoders import int8, towers
from pyro_kacap.encoders.cache import RowCache
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.encoders.sources import Source
from pyro_kacap.errors import KacapError, ModelError

CPU = torch.device("cpu")
pytestmark = pytest.mark.usefixtures("world")


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit", "test_mambaout", "test_efficientnet"])
def test_a_timm_model_gives_a_pooled_vector_and_a_grid(tmp_path, architecture):
    toy_world.write_timm(tmp_path / "encoder", architecture)
    encoders = Encoders.named(str(tmp_path / "encoder"), CPU)
    features = encoders.features([image for image, _ in balls(2, seed=0)]).complete()[[0, 1]]
    assert features.shape[:2] == (2, 10)
    assert not torch.equal(features[0], features[1])
    assert not encoders.aligned


@pytest.mark.parametrize("kind", ["another size", "half precision", "SigLIP 2"])
@pytest.mark.parametrize("precision", [None, "float32"])
def test_other_siglip_checkpoints_give_features_and_meanings(tmp_path, kind, precision):
    toy_world.write_siglip(tmp_path)
    (tmp_path / "special_tokens_map.json").unlink()  # transformers no longer writes it
    config = SiglipConfig.from_pretrained(tmp_path)
    if kind == "another size":  # as in the largest, the patches do not fill the side
        config.vision_config.image_size, config.vision_config.patch_size = 30, 7
        SiglipImageProcessorPil(size={"height": 30, "width": 30}).save_pretrained(tmp_path)
    if kind == "SigLIP 2":
        (tmp_path / "spiece.model").unlink()
        letters = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *"abcdeghlorBDG"]
        GemmaTokenizer(vocab={letter: i for i, letter in enumerate(letters)}, merges=[]).save_pretrained(tmp_path)
    SiglipModel(config).to(torch.float16 if kind == "half precision" else torch.float32).save_pretrained(tmp_path)
    encoders = Encoders.named(str(tmp_path), CPU, precision)
    assert encoders.features([balls(1, seed=0)[0][0]]).complete()[[0]].isfinite().all()
    dog, capital, ball = encoders.meanings(["dog", "Dog", "ball"])
    assert torch.allclose(dog, capital, atol=1e-3)
    assert not torch.allclose(dog, ball, atol=1e-3)


def test_cached_features_need_no_encoder_and_serve_an_images_stored_copy(tmp_path, monkeypatch):
    balls(1, seed=7)[0][0].resize((900, 900)).save(tmp_path / "a.png")
    first = Encoders.named(None, CPU).features([tmp_path / "a.png"])[[0]]
    monkeypatch.setattr(towers, "siglip_image_tower", None)
    again = Encoders.named(None, CPU).features([tmp_path / "a.png", store_image(tmp_path / "a.png")])
    assert torch.equal(again[[0, 1]], torch.cat([first, first]))


@pytest.mark.parametrize("in_use", [False, True])
def test_a_tower_is_let_go_only_if_it_was_borrowed(tmp_path, in_use):
    toy_world.write_siglip(tmp_path)  # in another folder, so that no other test's model holds it
    encoders = Encoders.named(str(tmp_path), CPU)
    if in_use:
        encoders.features([balls(1, seed=7001)[0][0]])
    with encoders.borrowing_image_tower():
        tower = weakref.ref(encoders._image_tower)
    assert (tower() is not None) == in_use


def test_a_scans_features_from_before_its_reading_was_corrected_are_not_used(tmp_path):
    encoders = Encoders.named(None, CPU)
    for name in ("scan.tif", "photo.jpg"):
        balls(1, seed=8)[0][0].save(tmp_path / name)
        encoders.adopt({image_digest(tmp_path / name): np.ones((10, 48))})
    assert encoders.uncached([tmp_path / "scan.tif", tmp_path / "photo.jpg", store_image(tmp_path / "scan.tif")]) == {
        0,
        2,
    }


def test_rows_of_an_interrupted_write_are_overwritten():
    cache = RowCache("interrupted")
    cache.add(["a"], np.ones((1, 4)))
    with (cache.folder / "rows.f16").open("ab") as data:
        data.write(b"half a row!")
    cache.add(["b"], np.full((1, 4), 2.0))
    assert cache.find(["a", "b", "c"]) == {"a": 0, "b": 1}
    assert cache.mapped().tolist() == [[1.0] * 4, [2.0] * 4]


def test_other_weights_under_the_same_name_are_refused():
    found = Source.find("google/siglip-base-patch16-224")
    with pytest.raises(ModelError, match="not those"):
        Source(found.name, found.family, "another").folder()


def test_no_network_names_the_encoder_and_the_remedy(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(ModelError, match=r"timm/absent-model .*KACAP_ENCODERS"):
        Source.find("timm/absent-model")


needs_int8 = pytest.mark.skipif(not int8.works_here(), reason="this CPU or PyTorch build has no int8 kernels")


@needs_int8
@torch.no_grad()
def test_int8_follows_float32_and_one_huge_token_spoils_no_other():
    torch.manual_seed(0)
    linear, x = torch.nn.Linear(96, 40), torch.randn(2, 7, 96)
    x[0, 3] *= 1000
    rounded, tokens = int8.Int8Linear(linear.weight, linear.bias), x.flatten(0, 1)
    rounded.add_to(result := torch.zeros(14, 40), tokens.clone())
    error = (result - linear(tokens)).norm(dim=-1) / linear(tokens).norm(dim=-1)
    assert 0 < error.max() < 0.03


@needs_int8
def test_precisions_are_cached_apart_and_a_model_says_when_it_meets_another(fitted, tmp_path, monkeypatch, caplog):
    images = [image for image, _ in balls(2, seed=11)]
    quick, exact = (Encoders.named(None, CPU, precision) for precision in ("int8", "float32"))
    features = quick.features(images)[[0, 1]]
    assert exact.uncached(images) == {0, 1}
    assert 0 < (features - exact.features(images)[[0, 1]]).norm() / features.norm() < 0.05

    fitted.save(tmp_path / "model")
    Captioner.load(tmp_path / "model")
    assert not caplog.text
    monkeypatch.setenv("KACAP_PRECISION", "float32")
    Captioner.load(tmp_path / "model")
    assert "learned from int8 features, but here they are float32" in caplog.text


def test_an_impossible_precision_names_the_possible_ones(monkeypatch):
    monkeypatch.setenv("KACAP_PRECISION", "int3")
    with pytest.raises(KacapError, match=r"set KACAP_PRECISION to .*float32"):
        Encoders.named(None, CPU)


def test_copies_of_one_bad_file_are_each_named(tmp_path):
    for name in ("a.jpg", "b.jpg"):
        (tmp_path / name).write_text("not an image")
    failures = Encoders.named(None, CPU).features([tmp_path / "a.jpg", balls(1, 3)[0][0], tmp_path / "b.jpg"]).failures
    assert {i: Path(str(error).split()[0]).name for i, error in failures.items()} == {0: "a.jpg", 2: "b.jpg"}
