import huggingface_hub
import numpy as np
import pytest
import torch
import toy_world
from toy_world import balls

from pyro_kacap.data import store_image
from pyro_kacap.encoders import Encoders, Source, towers
from pyro_kacap.encoders.cache import RowCache
from pyro_kacap.errors import ModelError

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


def test_cached_features_need_no_encoder_and_serve_an_images_stored_copy(tmp_path, monkeypatch):
    balls(1, seed=7)[0][0].resize((900, 900)).save(tmp_path / "a.png")
    first = Encoders.named(None, CPU).features([tmp_path / "a.png"])[[0]]
    monkeypatch.setattr(towers, "siglip_image_tower", None)
    again = Encoders.named(None, CPU).features([tmp_path / "a.png", store_image(tmp_path / "a.png")])
    assert torch.equal(again[[0, 1]], torch.cat([first, first]))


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
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(ModelError, match=r"timm/absent-model .*KACAP_ENCODERS"):
        Source.find("timm/absent-model")
