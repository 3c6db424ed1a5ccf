"""Measure kacap. DATA is a folder of data sets, and RESULTS a file from which a rerun resumes."""

from importlib import import_module

import click

from benchmarks import paper, speed, truth

_COMMANDS = {
    truth: ("starters", "taught", "sentences", "support", "familiarity", "sharing", "audits", "precision"),
    paper: ("protocol", "teaching", "uncertainty", "lambda_weights", "planted_units", "insertion", "insertion_order"),
}

main = click.Group(commands={"speed": speed.main}, help=__doc__)
for package, names in _COMMANDS.items():
    commands = {name.replace("_", "-"): import_module(f"{package.__name__}.{name}").main for name in names}
    main.add_command(click.Group(package.__name__.rpartition(".")[2], commands, help=package.__doc__))

if __name__ == "__main__":
    main()
