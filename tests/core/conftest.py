import pytest
import toy_world

from pyro_kacap import Captioner


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """A folder whose tiny random SigLIP stands in for the default encoder."""
    folder = tmp_path_factory.mktemp("world")
    toy_world.write_siglip(folder / "encoders" / "siglip-base-patch16-224")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KACAP_ENCODERS", str(folder / "encoders"))
        patch.setenv("KACAP_CACHE", str(folder / "cache"))
        yield folder


@pytest.fixture(scope="session")
def records(world):
    return toy_world.write_records(world / "balls", toy_world.balls(180, seed=0))


@pytest.fixture(scope="session")
def fitted(records):
    return Captioner.fit(records, settings=toy_world.SETTINGS)
