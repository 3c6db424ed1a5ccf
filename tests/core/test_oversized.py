"""A model or a field from elsewhere is refused before it can take much time or memory."""

import json
import shutil
import tracemalloc

import pytest

from pyro_kacap import Captioner, KacapError, Workspace
from pyro_kacap.learning import descriptions

HEADERS = {
    "long": lambda: json.dumps({"__metadata__": {"description": "a " * 40_000_000}}).encode(),
    "many values": lambda: b"[" + b"[]," * 3_000_000 + b"[]]",
}


def as_safetensors(header):
    return len(header).to_bytes(8, "little") + header


def refused(call, message="past the limit"):
    tracemalloc.start()
    try:
        with pytest.raises(KacapError, match=message):
            call()
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("header", HEADERS)
def test_a_field_with_an_oversized_header_is_refused(fitted, tmp_path, header):
    (file := tmp_path / "big.field").write_bytes(as_safetensors(HEADERS[header]()))
    refused(lambda: fitted.import_field(file))
    refused(lambda: Workspace(tmp_path / "workspace").import_field(file))


def test_a_field_of_countless_tensors_is_refused(fitted, tmp_path):
    tensors = {str(number): {"dtype": "F16", "shape": [0], "data_offsets": [0, 0]} for number in range(20_000)}
    (file := tmp_path / "big.field").write_bytes(as_safetensors(json.dumps(tensors).encode()))
    refused(lambda: fitted.import_field(file), "10,000 tensors")


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_an_oversized_model_is_refused(fitted, tmp_path, name, header):
    fitted.save(folder := tmp_path / "model")
    text, workspace = HEADERS[header](), Workspace(tmp_path / "workspace")
    (folder / name).write_bytes(text if name == "model.json" else as_safetensors(text))
    zipped = shutil.make_archive(str(folder), "zip", folder)
    refused(lambda: Captioner.load(folder))
    refused(lambda: workspace.import_model(folder))
    refused(lambda: workspace.import_model(zipped), r"model\.zip.* past the limit")


def test_a_description_that_is_nested_without_end_is_damaged(tmp_path):
    (tmp_path / "model.json").write_text("[" * 500_000)
    with pytest.raises(KacapError, match="damaged"):
        Captioner.load(tmp_path)


def test_a_model_that_could_not_be_read_again_is_not_saved(fitted, tmp_path, monkeypatch):
    monkeypatch.setattr(descriptions, "MOST_BYTES", 100)
    with pytest.raises(KacapError, match="past the limit"):
        fitted.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()
