"""What the last release's user docs show must still hold, unless CHANGELOG.md tells users what to do instead.

To break a line of ``promises.txt``, add a step under "To upgrade" in the changelog's first section, and name the line:

    - Write `--colour` where you wrote `--color`.
      <!-- breaks: kacap export --color: takes a value -->
"""

import re

import pytest
from release_surface import HERE, PARTS, commands, inside_sample

from pyro_kacap.cli import main

_, *SECTIONS = (section.splitlines() for section in (HERE / "promises.txt").read_text("utf-8").split("\n\n"))
PROMISES = {name: lines for name, *lines in SECTIONS}
CHANGELOG = (HERE.parents[2] / "CHANGELOG.md").read_text("utf-8")
BREAK = re.compile(r"<!-- breaks: (.+?) -->")


class Everything:
    """Stands for docs that show all there is."""

    name = call = by_place = default = staticmethod(lambda *_: True)


def broken(promises, offered):
    """Additions pass, but for a new requirement of something that could be called before."""
    offered = dict.fromkeys(offered)
    lost = [line for line in promises if ": requires " not in line and line not in offered]
    demands = [line for line in offered if ": requires " in line and line not in promises]
    return lost + [line for line in demands if f"{line.partition(':')[0]}: can be called" in promises]


def excused(changelog):
    newest = changelog.split("\n## ")[1]
    steps = newest.partition("\n### To upgrade")[2].partition("\n#")[0].split("\n- ")[1:]
    return [line for step in steps if BREAK.sub("", step).strip() for line in BREAK.findall(step)]


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.__name__)
def test_each_promise_is_kept_or_has_its_upgrade_step(part, tmp_path):
    promises, steps = PROMISES[part.__name__], excused(CHANGELOG)
    with inside_sample(tmp_path):
        lost = broken(promises, part(Everything))
    unexplained = "".join(f"\n  <!-- breaks: {line} -->" for line in lost if line not in steps)
    assert not unexplained, f"Mend these, or put each below its upgrade step in CHANGELOG.md:{unexplained}"
    kept = [line for line in steps if line in promises and line not in lost]
    assert not kept, "CHANGELOG.md says that these are broken, but they hold."


def test_the_changelog_names_only_real_promises():
    promises = {line for lines in PROMISES.values() for line in lines}
    for line in excused(CHANGELOG):
        assert line in promises or (": requires " in line and f"{line.partition(':')[0]}: can be called" in promises)


def test_a_removal_a_changed_default_and_a_new_requirement_are_seen(monkeypatch):
    before, serve = broken(PROMISES["commands"], commands(Everything)), main.commands["serve"]
    options = {option.name: option for option in serve.params}
    monkeypatch.setattr(options["port"], "default", 9000)
    monkeypatch.setattr(options["field"], "required", True)
    monkeypatch.setattr(options["open_browser"], "secondary_opts", ["--headless"])
    assert set(broken(PROMISES["commands"], commands(Everything))) - set(before) == {
        "kacap serve --port: is 8765 by default",
        "kacap serve: requires --field",
        "kacap serve --no-open: takes no value",
    }


def test_only_a_written_step_of_the_newest_section_excuses_a_break():
    changelog = """# Changelog
## Unreleased
### To upgrade
- Do this.
  <!-- breaks: explained -->
- <!-- breaks: without words -->
### Changed
- News. <!-- breaks: not a step -->
## 0.1.0
### To upgrade
- Do that. <!-- breaks: of an older release -->
"""
    assert excused(changelog) == ["explained"]
