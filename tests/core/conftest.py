import pyro
import pytest
import toy_world
import vlm_world

from pyro_kacap import Captioner
from pyro_kacap.decoding.support import Judge


def pytest_collection_modifyitems(items):
    """Those on the real backbone take minutes, so the other processes would wait for one that began late."""
    items.sort(key=lambda item: item.get_closest_marker("pretrained") is None)


@pytest.fixture(autouse=True)
def own_param_store():
    """Pyro's store is global, and a test that calls a guide itself would leave its parameters to the next."""
    with pyro.get_param_store().scope():
        yield


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """A folder whose tiny random SigLIP and SmolVLM stand in for the real ones."""
    folder = tmp_path_factory.mktemp("world")
    toy_world.write_siglip(folder / "encoders" / "siglip-base-patch16-224")
    toy_world.write_backbone(folder / "encoders" / "SmolVLM-500M-Instruct")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KACAP_ENCODERS", str(folder / "encoders"))
        patch.setenv("KACAP_CACHE", str(folder / "cache"))
        yield folder


@pytest.fixture
def even_match(monkeypatch):
    """The toy SigLIP is random, so how it matches a sentence with an image is noise. Here it matches all alike."""
    monkeypatch.setattr(Judge, "_matches", lambda self, texts, alone: [0.05] * len(texts))


@pytest.fixture(scope="session")
def records(world):
    return toy_world.write_records(world / "balls", toy_world.balls(180, seed=0))


@pytest.fixture(scope="session")
def fitted(records):
    return Captioner.fit(records, settings=toy_world.SETTINGS)


@pytest.fixture(scope="session")
def tiny_starter(records, tmp_path_factory):
    """The folder of a model with the default decoder."""
    folder = tmp_path_factory.mktemp("starter") / "vlm"
    Captioner.fit(records[:16], settings=vlm_world.SETTINGS).save(folder)
    return folder
