"""Write ``promises.txt`` and the examples for a release: ``pin_release.py COMMIT``, with its kacap on ``PYTHONPATH``.

Run it only for a new release, and never to make a test pass. Then start a new section in CHANGELOG.md.
"""

import re
import sys
import tempfile
from pathlib import Path

from release_surface import EXAMPLES, HERE, PARTS, inside_sample

import pyro_kacap

RESEARCH_PAGES = ("architecture", "method", "experiments", "results", "speed")


class Docs:
    """What the user docs show, in code spans and code blocks."""

    def __init__(self, root):
        files = [root / "README.md", *(page for page in root.glob("docs/*.md") if page.stem not in RESEARCH_PAGES)]
        self.pages = {file.stem: file.read_text("utf-8") for file in files}
        self._text = "\n".join(self.pages.values())
        self._code = "\n".join(re.findall(r"(?s)```.*?```|`[^`\n]+`", self._text))
        words = set(re.findall(r"[\w-]+", self._code))
        # The commands' options are said to be the methods' keyword arguments.
        self._names = words | {word[2:].replace("-", "_") for word in words if word.startswith("--")}

    def name(self, name):
        return name in self._names

    def call(self, function):
        return re.findall(rf"\b{function}\(([^)\n]*)", self._code)

    def by_place(self, function, argument):
        return any(argument in arguments.split(", ") for arguments in self.call(function))

    def default(self, flag, value):
        shown = re.escape(f"{value:g}" if isinstance(value, float) else str(value))
        return bool(re.search(rf"`{flag}\b.*default.*(?<![\w.]){shown}(?!\.?\w)", self._text))


if __name__ == "__main__":
    docs = Docs(Path(pyro_kacap.__file__).parents[1])
    for page in EXAMPLES:
        blocks = re.findall(r"(?s)```python\n(.*?)```", docs.pages[page])
        (HERE / f"examples_{page}.txt").write_text("\n".join(blocks), "utf-8")
    sections = [f"What the user docs of {sys.argv[1]} show. Written by pin_release.py; never edit it."]
    for part in PARTS:
        with tempfile.TemporaryDirectory() as scratch, inside_sample(Path(scratch)):
            sections.append("\n".join([part.__name__, *dict.fromkeys(part(docs))]))
    (HERE / "promises.txt").write_text("\n\n".join(sections) + "\n", "utf-8")
