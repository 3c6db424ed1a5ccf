import click
from click.testing import CliRunner

from benchmarks.__main__ import main


def test_the_one_entry_point_reaches_every_benchmark():
    groups = {name: command for name, command in main.commands.items() if isinstance(command, click.Group)}
    for line in [["speed"], *([name, each] for name, group in groups.items() for each in group.commands)]:
        assert " ".join(line) in CliRunner().invoke(main, [*line, "--help"]).output.splitlines()[0]
