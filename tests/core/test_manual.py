"""The manual's commands and examples run, its links lead somewhere, and its reference is today's."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import click
import pandas as pd
import pytest
from click.testing import CliRunner

from docs import generate
from pyro_kacap import Workspace, settings
from pyro_kacap.cli import main
from pyro_kacap.learning.update import held_out

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("pyro_kacap/starter/**/*.md")]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))


def command_lines(page):
    return [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]


def parsed(arguments, command=main):
    while isinstance(command, click.Group):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    # click keeps the help option that a command's first context names, so these must be the real settings.
    return command.make_context("kacap", list(arguments), **main.context_settings)


def broken_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^#)]*)#?(.*?)\)", page.read_text("utf-8")):
        if not (file := page.parent / target if target else page).exists():
            yield target
        elif anchor:
            titles = re.findall(r"(?m)^#+ (.*)", file.read_text("utf-8"))
            if anchor not in (re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles):
                yield f"{target}#{anchor}"


@pytest.fixture
def clone(tiny_starter, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KACAP_WORKSPACE", raising=False)
    monkeypatch.setattr(settings, "STARTERS", {"vlm": tiny_starter})
    monkeypatch.setattr(held_out, "FEWEST_TO_CROSS_VALIDATE", 99)  # a random backbone passes that check only by chance


def test_the_tutorial_ends_in_an_audited_export(clone, monkeypatch):
    served = []
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: served.append(server))
    for program, *arguments in command_lines(ROOT / "docs" / "tutorial.md"):
        if program == "python":
            runpy.run_path(*arguments)
        else:
            result = CliRunner().invoke(main, arguments, input="y\n" * 3, default_map={"serve": {"port": 0}})
            assert (program, result.exit_code) == ("kacap", 0), result.output
    assert pd.read_csv("photos/captions.csv").source.value_counts().to_dict() == {"person": 9, "model": 3}
    assert [(field.name, field.images) for field in Workspace().fields()] == [("archive", 9)]
    assert len(served) == 1


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem)
def test_the_python_examples_run(clone, page, capsys):
    runpy.run_path("examples/photos.py")
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), {})
        assert capsys.readouterr().out


def test_every_command_that_is_shown_can_be_typed():
    shown = [arguments for page in PAGES for program, *arguments in command_lines(page) if program == "kacap"]
    assert {parsed(arguments).command.name for arguments in shown} >= {"caption", "update", "export", "audit"}
    with pytest.raises(click.UsageError):
        parsed(["export", "--colour"])


def test_no_link_is_broken(tmp_path):
    assert [(page.name, link) for page in PAGES for link in broken_links(page)] == []
    (page := tmp_path / "a.md").write_text("# A's title\n[1](#as-title) [2](#gone) [3](b.md)")
    assert [*broken_links(page)] == ["#gone", "b.md"]


def test_the_reference_is_up_to_date():
    for name, text in generate.pages().items():
        assert (ROOT / "docs" / name).read_text("utf-8") == text, "Run `python -m docs.generate`."


def test_the_manual_stays_short():
    written = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.name not in generate.pages())]
    assert sum(len(page.read_text("utf-8").split()) for page in written) < 15_000
