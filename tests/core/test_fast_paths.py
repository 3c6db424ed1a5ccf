"""The CPU's kernels against transformers' own networks, on tiny random ones."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F
from toy_world import balls, holds
from transformers import SiglipImageProcessorPil
from vlm_world import FEATURES, untrained

from pyro_kacap import KacapError
from pyro_kacap.decoding import Request
from pyro_kacap.encoders import devices, fast_siglip, int8, products, towers
from pyro_kacap.encoders.backbones.family import TextConfig
from pyro_kacap.encoders.backbones.packed import packed
from pyro_kacap.encoders.backbones.smolvlm import FAMILY
from pyro_kacap.encoders.checkpoints import Checkpoint
from pyro_kacap.encoders.devices import uses_bfloat16
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.encoders.workers import side_by_side
from pyro_kacap.settings import DEFAULT_BACKBONE

CPU = torch.device("cpu")
pytestmark = pytest.mark.usefixtures("world")
PRECISIONS = [
    pytest.param("int8", marks=pytest.mark.skipif(not int8.works_here(), reason="no int8 kernels here")),
    "bfloat16",
]


@pytest.fixture
def siglip(world):
    return world / "encoders" / "siglip-base-patch16-224"


@pytest.fixture
def smolvlm(world):
    return world / "encoders" / "SmolVLM-500M-Instruct"


def relative_error(ours, exact):
    return float(((ours - exact).norm(dim=-1) / exact.norm(dim=-1)).max())


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("amx", [False, True])
@torch.no_grad()
def test_each_tower_follows_the_librarys(siglip, smolvlm, precision, amx, monkeypatch):
    monkeypatch.setattr(fast_siglip, "has_amx", lambda: amx)
    monkeypatch.setattr(fast_siglip, "_TOKENS_AT_ONCE", 5)
    if precision == "bfloat16":
        monkeypatch.setattr(fast_siglip, "uses_bfloat16", lambda device: True)
    for load, folder in ((towers.siglip_image_tower, siglip), (FAMILY.image_tower, smolvlm)):
        fast, exact = (load(folder, CPU, each) for each in (precision, "float32"))
        pixels = torch.stack([exact.prepare(image) for image, _ in balls(3, seed=0)])
        assert 0 < relative_error(fast.encode(pixels), exact.encode(pixels)) < 0.04
        assert torch.allclose(fast.encode(pixels)[1:2], fast.encode(pixels[1:2]), atol=1e-5)
    fast, exact = (towers.siglip_text_tower(siglip, CPU, each)(["a dog", "red"]) for each in (precision, "float32"))
    assert 0 < relative_error(fast, exact) < 0.04


@pytest.mark.parametrize("size", [(50, 31), (40, 3)])
def test_pixels_are_prepared_as_by_the_librarys_processor(siglip, size):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8))
    planes, processor = np.asarray(image).transpose(2, 0, 1), SiglipImageProcessorPil.from_pretrained(siglip)
    expected = processor([planes], return_tensors="pt", input_data_format="channels_first").pixel_values[0]
    torch.testing.assert_close(towers.siglip_image_tower(siglip, CPU, "float32").prepare(image), expected)


@pytest.mark.skipif(not int8.works_here(), reason="no int8 kernels here")
@pytest.mark.parametrize("shift", [0.0, 9.0, -9.0])
def test_int8_with_one_range_holds_inputs_of_either_sign(shift):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(40, 96), torch.randn(40), torch.randn(7, 96) + shift
    ours = int8.Int8Linear(weight, bias).of_normed(x.clone(), torch.float32, gelu=True)
    assert 0 < relative_error(ours, F.gelu(F.linear(x, weight, bias))) < 0.03


@pytest.mark.parametrize(
    # In int8 each of some twenty products, there and back, is rounded by about 2%.
    ("kind", "tolerance"),
    [("int8", 0.12), ("float16", 0.005), ("bfloat16", 0.05), ("no kernels", 0.005)],
)
def test_the_packed_backbone_gives_the_librarys_states_and_gradients(smolvlm, kind, tolerance, monkeypatch):
    if kind == "bfloat16" and not uses_bfloat16(CPU):
        pytest.skip("this CPU has no bfloat16")
    if kind in ("float16", "no kernels"):
        monkeypatch.setattr(products, "_works", lambda pack: kind == "float16" and pack is products._in_float16)
    precision = "bfloat16" if kind == "bfloat16" else "int8"
    decoder, results = untrained().decoder, []
    model = decoder.encoders.language_model
    for each in (
        model.backbone,
        packed(Checkpoint(smolvlm), FAMILY.stack, model.config, precision),
    ):
        monkeypatch.setitem(vars(model), "backbone", each)
        inputs, present = each.embed(torch.tensor([[5, 9, 200, 7]])).requires_grad_(), torch.ones(1, 4, dtype=bool)
        states, _ = decoder.network._through_layers(
            inputs, torch.tensor([[[0, 1, 40, 90]]]), present, torch.ones(1, 4, 4, dtype=bool).tril()
        )
        (logits := each.head(states)).logsumexp(1).sum().backward()
        results.append((logits.detach(), inputs.grad))
    for exact, ours in zip(*results, strict=True):
        assert relative_error(ours, exact) < tolerance


def test_an_int8_product_keeps_small_rows_and_channels_beside_huge_ones():
    torch.manual_seed(0)
    weight, x = torch.randn(300, 192), torch.randn(5, 192)
    x[0] *= 1e4
    x[:, 7], weight[:, 7] = 40 * x[:, 7].abs().clamp_min(1), weight[:, 7] / 40
    product = products.int8_product(weight)
    assert relative_error(product(x), x @ weight.T) < 0.08
    with torch.autocast("cpu"):
        alone = product(x[1:2])
    torch.testing.assert_close(alone, product(x)[1:2], atol=0.2, rtol=0)
    assert not product(torch.zeros(1, 192)).any()


@pytest.mark.parametrize("works", [True, False])
def test_auto_takes_a_gpu_only_if_it_computes_and_says_which(works, monkeypatch, caplog):
    zeros = torch.zeros
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("mps"))
    monkeypatch.setattr(torch, "zeros", lambda size, device: zeros(size, device="cpu" if works else "meta"))
    monkeypatch.setattr(devices, "_best_device", devices._best_device.__wrapped__)
    with caplog.at_level("INFO", "pyro_kacap"):
        assert devices.resolve_device("auto").type == ("mps" if works else "cpu")
    assert ("on the GPU (mps)" if works else "on the CPU") in caplog.text


def test_a_backbone_with_other_options_runs_as_the_librarys(smolvlm):
    given = Checkpoint(smolvlm).config()["text_config"]
    older = {name: value for name, value in given.items() if name != "rope_parameters"} | {"rope_theta": 5.0}
    assert TextConfig.of({"text_config": older}).usual and TextConfig.of({"text_config": older}).rope_theta == 5
    for option in ({"rope_scaling": {"rope_type": "linear"}}, {"hidden_act": "gelu"}, {"mlp_bias": True}):
        assert not TextConfig.of({"text_config": older | option}).usual


def test_the_plain_path_uses_none_of_the_cpus_kernels(monkeypatch):
    """It is the one that a GPU takes."""
    for module, name in ((int8.Int8Linear, "_product"), (products, "_works")):
        monkeypatch.setattr(module, name, None)
    posterior = untrained()
    features = posterior.decoder.encoders.features([balls(1, seed=31)[0][0]]).complete()[[0]][0]
    assert features.shape == FEATURES.shape
    assert holds(posterior.caption([Request(features, ("zebu",))])[0].text, "zebu")


def test_a_full_cache_takes_no_more_from_a_batch_and_changes_no_result(fitted, monkeypatch):
    images, encoders = [image for image, _ in balls(4, seed=32)], fitted._encoders
    encoders.features(images[1:2])
    monkeypatch.setenv("KACAP_CACHE_GB", "1e-9")
    passing = list(fitted.caption_many((image, None) for image in images))
    assert encoders.uncached(images) == {0, 2, 3}
    encoders.features(images)  # as an update does
    assert not encoders.uncached(images)
    assert list(fitted.caption_many((image, None) for image in images)) == passing


@pytest.mark.parametrize("given", ["4 GB", "-1", "nan"])
def test_a_bound_that_is_no_size_is_refused(given, monkeypatch):
    monkeypatch.setenv("KACAP_CACHE_GB", given)
    with pytest.raises(KacapError, match="KACAP_CACHE_GB is a number"):
        Encoders.named(DEFAULT_BACKBONE, CPU).features([balls(1, seed=33)[0][0]], passing=True)


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="threads cannot be divided without OpenMP")
def test_workers_divide_the_threads_keep_the_order_and_change_nothing_for_others(tmp_path, monkeypatch):
    before, images = torch.get_num_threads(), [image for image, _ in balls(11, seed=34)]
    (broken := tmp_path / "broken.png").write_text("no image")
    images.insert(3, broken)
    found = []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            monkeypatch.setenv("KACAP_CACHE", str(tmp_path / str(threads)))
            found.append(Encoders.named(DEFAULT_BACKBONE, CPU).features(images))
        assert [*side_by_side(lambda i: (i, torch.get_num_threads()), range(9))] == [(i, 1) for i in range(9)]
        with ThreadPoolExecutor(1) as other:
            assert other.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    assert [*found[0].failures] == [*found[1].failures] == [3]
    assert torch.equal(*(each[[0, 1, 2, *range(4, 12)]] for each in found))
