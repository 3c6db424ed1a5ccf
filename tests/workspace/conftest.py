import logging

import pytest
from workspace_fakes import enter_project

from pyro_kacap.workspace import Workspace


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "pyro_kacap")
    return enter_project(tmp_path, monkeypatch)


@pytest.fixture
def workspace(project):
    return Workspace(project / ".kacap")
