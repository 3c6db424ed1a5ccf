"""What the vlm starter keeps when workspaces learn field after field, rebuild, and share. It scores without keywords.

RESULTS is a JSON Lines file of captions, and the workspaces are kept in a folder beside it; a rerun resumes both.
"""

from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.common import caption_all, markdown, score
from benchmarks.open_fields import Taught, written
from benchmarks.simulation import Study, study_command
from pyro_kacap import Captioner, Feedback, Workspace

_FIELDS = ("ucm", "birds", "fashion")


def _taught(study: Study, name: str, lessons: Sequence[Feedback]) -> Workspace:
    workspace = Workspace(study.results.with_suffix(".workspaces") / name)
    for item in lessons:
        workspace.teach(Path(str(item.image)), caption=item.caption)
    return workspace


def _cider(study: Study, label: str, captioner: Captioner, name: str, count: int) -> str:
    truth, key = study.some(name, count), {"model": label, "data": name, "images": count}
    texts = study.once(key, lambda: {"captions": [c.text for c in caption_all(captioner, list(truth))]})["captions"]
    return f"{score(texts, list(truth.values()))['CIDEr']:.3f}"


def in_turn(study: Study, count: int) -> list[list[str]]:
    for name in _FIELDS:
        workspace = _taught(study, "in turn", study.feedback(name, "captions", 150, 0))
        workspace.update()
    if not any(version.kind == "rebuild" for version in workspace.history()):
        workspace.update(rebuild=True)
    models = [workspace.load(version.number) for version in sorted(workspace.history(), key=lambda v: v.number)]
    rows = [["CIDEr", "after its own lesson", "after all three", "after a rebuild"]]
    for own, name in enumerate(("flickr8k", *_FIELDS)):
        rows.append([name, *(_cider(study, f"version {i}", models[i], name, count) for i in (own, -2 % 5, 4))])
    return rows


def merged(study: Study, count: int) -> list[list[str]]:
    lessons, whole = study.feedback("ucm", "captions", 150, 0), Taught("vlm", "ucm", "captions", 150)
    ours, theirs = _taught(study, "ours", lessons[:75]), _taught(study, "theirs", lessons[75:])
    if not (file := theirs.folder.with_suffix(".zip")).exists():
        ours.update()
        theirs.export_feedback(file)
    ours.import_feedback(file)
    ours.update()
    alone = score(written(study, whole, count)["captions"], list(study.some("ucm", count).values()))["CIDEr"]
    return [
        ["UCM", "taught in one workspace", "in two, merged"],
        ["CIDEr", f"{alone:.3f}", _cider(study, "merged", ours.load(), "ucm", count)],
    ]


@study_command(__doc__)
@click.argument("experiment", type=click.Choice(["in-turn", "merged"]))
@click.option("--images", "count", default=100, show_default=True, help="Of each data set, chosen at random.")
def main(data: Path, results: Path, split: str, experiment: str, count: int) -> None:
    click.echo(markdown((merged if experiment == "merged" else in_turn)(Study(data, results, split), count)))


if __name__ == "__main__":
    main()
