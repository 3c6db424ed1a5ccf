"""What the vlm starter keeps and shares: merged feedback, three fields in turn, a rebuild, and an exported field.

Each field is taught 20 captions. The workspaces are kept in a folder beside RESULTS, and a rerun resumes.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.common import caption_all, markdown, score
from benchmarks.simulation import Study, study_command
from pyro_kacap import Captioner, Feedback, Workspace

_FIELDS, _TAUGHT, _COMPARED = ("ucm", "birds", "fashion"), 20, 16


def teach(workspace: Workspace, feedback: Sequence[Feedback]) -> None:
    for item in feedback:
        workspace.teach(Path(str(item.image)), caption=item.caption)


def merged(study: Study, workspace: Workspace) -> None:
    feedback = study.feedback("ucm", "captions", _TAUGHT, 0)
    with TemporaryDirectory() as scratch:
        teach(workspace, feedback[::2])
        teach(colleague := Workspace(scratch), feedback[1::2])
        colleague.export_feedback(archive := Path(scratch, "feedback.zip"))
        workspace.import_feedback(archive)


def learned(study: Study, workspace: Workspace, step: str) -> dict[str, int]:
    if step == "ucm":
        merged(study, workspace)
    elif step != "rebuild":
        teach(workspace, study.feedback(step, "captions", _TAUGHT, 0))
    workspace.update(rebuild=step == "rebuild")
    return {"version": next(version.number for version in workspace.history() if version.current)}


def captions(study: Study, model: Captioner, name: str, count: int) -> list[str]:
    return [caption.text for caption in caption_all(model, list(study.some(name, count)))]


def same_when_exported(study: Study, model: Captioner) -> int:
    with TemporaryDirectory() as scratch:
        model.export_field(model.fields[-1].name, file := Path(scratch, "field"))
        colleague = Captioner.starter("vlm").import_field(file)
    ours, theirs = (captions(study, each, _FIELDS[-1], _COMPARED) for each in (model, colleague))
    return sum(a == b for a, b in zip(ours, theirs, strict=True))


@study_command(__doc__)
@click.option("--images", "count", default=100, show_default=True, help="So many are scored, chosen at random.")
def main(data: Path, results: Path, split: str, count: int) -> None:
    study, workspace = Study(data, results, split), Workspace(results.with_suffix(".workspace"))
    versions = {"nothing": 0}
    for step in (*_FIELDS, "rebuild"):
        versions[step] = study.once({"learned": step}, partial(learned, study, workspace, step))["version"]

    def written(step: str, name: str) -> dict[str, list[str]]:
        return {"captions": captions(study, workspace.load(versions[step]), name, count)}

    rows = [["CIDEr", "when it was new", "after all three", "after a rebuild"]]
    for name, first in (("flickr8k", "nothing"), *zip(_FIELDS, _FIELDS, strict=True)):
        keys = ({"after": step, "data": name, "images": count} for step in (first, _FIELDS[-1], "rebuild"))
        texts = (study.once(key, partial(written, str(key["after"]), name))["captions"] for key in keys)
        rows.append([name, *(f"{score(each, list(study.some(name, count).values()))['CIDEr']:.3f}" for each in texts)])
    click.echo(markdown(rows))
    click.echo(f"Fields after the rebuild: {[field.images for field in workspace.fields()]} images")
    click.echo(f"An exported field gives {same_when_exported(study, workspace.load())} of {_COMPARED} captions alike")
