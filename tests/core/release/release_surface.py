"""What kacap offers through its public surface, as lines of the form "subject: statement".

Each part yields only what its ``docs`` show. So a release promises what its users were told, and nothing else.
"""

import csv
import dataclasses
import inspect
import json
import re
import shutil
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager
from pathlib import Path

import click
import httpx
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from pyro import poutine

import pyro_kacap
from pyro_kacap import Caption, Captioner, Feedback, Gallery, Workspace, analysis, data, models
from pyro_kacap.cli import main

HERE = Path(__file__).resolve().parent
SAMPLE = HERE.parent / "stored" / "workspace_1_model_1.zip"
VERSIONS = {"mc3": 1, "insertion": 2, "updated": 3}
RED, GREEN = "A red ball lies on the snow.", "A green ball lies on the coal."


@contextmanager
def inside_sample(folder):
    shutil.unpack_archive(SAMPLE, folder)
    rows = [f"images/{i}.png,{caption},balls" for i in (0, 1) for caption in (RED, GREEN)]
    (folder / "captions.csv").write_text("\n".join(["image,caption,group", *rows]))
    with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        patch.chdir(folder)
        for name in ("encoders", "cache", "workspace"):
            patch.setenv(f"KACAP_{name.upper()}", str(folder / name))
        patch.setenv("KACAP_PRECISION", "float32")
        patch.setenv("PYTHONPATH", str(Path(pyro_kacap.__file__).parents[1]))  # the server runs this same code
        patch.delenv("KACAP_TOKEN", raising=False)
        patch.setenv("PATH", "")  # no Java, whose METEOR takes long to start
        yield


def _signature(subject, function, docs):
    yield f"{subject}: can be called"
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate((p for p in given if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)), 1):
        if p.default is p.empty:
            yield f"{subject}: requires argument {p.name if p.kind is p.KEYWORD_ONLY else place}"
        if docs.name(p.name):
            yield f"{subject}: takes {p.name}="
        if p.kind is not p.KEYWORD_ONLY and docs.by_place(subject.rpartition(".")[2], p.name):
            yield f"{subject}: argument {place} is {p.name}"


def _members(thing, docs):
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    return [name for name in sorted({*dir(thing), *fields}) if not name.startswith("_") and docs.name(name)]


def names(docs):
    offered = {pyro_kacap: pyro_kacap.__all__, analysis: analysis.__all__, models: ["Tempering"]}
    for module, exported in (offered | {data: ["find_images", "load_image", "read_captions"]}).items():
        for name in (name for name in exported if docs.name(name) and hasattr(module, name)):
            thing, subject = getattr(module, name), f"{module.__name__}.{name}".removeprefix("pyro_kacap.")
            yield f"{module.__name__}: has {name}"
            if inspect.isclass(thing) and issubclass(thing, Exception):
                yield from (
                    f"{subject}: is a {base.__name__}" for base in thing.__mro__[1:-1] if docs.name(base.__name__)
                )
                continue
            if not inspect.isclass(thing) or docs.call(name):
                yield from _signature(subject, thing, docs)
            for member in _members(thing, docs) if inspect.isclass(thing) else ():
                yield f"{subject}: has {member}"
                if inspect.isroutine(method := getattr(thing, member, None)):
                    yield from _signature(f"{subject}.{member}", method, docs)


def returned_values(docs):
    workspace = Workspace()
    [file] = workspace.caption("images/0.png")
    evaluation = workspace.evaluate("captions.csv", against=1)
    dataset, model = data.read_captions("captions.csv"), workspace.load()
    values = {
        "Workspace": workspace,
        "Captioner": model,
        "UpdateReport": model.report,
        "Version": workspace.history()[-1],
        "FeedbackItem": workspace.feedback()[0],
        "Info": workspace.info(),
        "Status": workspace.status(),
        "ExportReport": workspace.export("images", out="exported.csv"),
        "CaptionedFile": file,
        "Caption": file.result,
        "Word": file.result.words[0],
        "Evaluation": evaluation,
        "Score": evaluation.scores["BLEU-1"],
        "Difference": evaluation.difference["BLEU-1"],
        "GroupScores": evaluation.groups["balls"],
        "Gallery": (gallery := Gallery(workspace, "images")),
        "GalleryStatus": gallery.status(),
        "Field": workspace.fields()[0],
        "Dataset": dataset,
        "Record": dataset.records[0],
    }
    workspace.export_feedback("feedback.zip")
    values["MergeReport"] = workspace.import_feedback("feedback.zip")
    workspace.delete_feedback(item.id for item in workspace.feedback() if item.pending)  # so that nothing is trained
    for name, value in (values | {"UpdateOutcome": workspace.update()}).items():
        yield from (f"a returned {name}: has {member}" for member in _members(value, docs))


def _option(subject, flag, info, docs):
    yield f"{subject}: takes {'no value' if info.get('is_flag') else 'a value'}"
    yield from (f"{subject}: can be {choice}" for choice in info["type"].get("choices", ()) if docs.name(choice))
    if info["multiple"]:
        yield f"{subject}: can be repeated"
    if info["envvar"]:
        yield f"{subject}: is read from {info['envvar']}"
    if type(default := info["default"]) in (str, int, float) and docs.default(flag, default):
        yield f"{subject}: is {default} by default"


def commands(docs, command=main, name="kacap", parent=None):
    context = click.Context(command, parent, **command.context_settings)
    parameters = command.get_params(context)
    yield f"{name}: can be called"
    # An argument goes by its place, since a user never types its name.
    for place, p in enumerate((p for p in parameters if isinstance(p, click.Argument)), 1):
        yield f"{name}: argument {place} takes {'any number of values' if p.nargs < 0 else 'a value'}"
        if p.required:
            yield f"{name}: requires argument {place}"
    for p in (p for p in parameters if isinstance(p, click.Option)):
        if p.required:
            yield f"{name}: requires {p.opts[0]}"
        for flag in filter(docs.name, (*p.opts, *p.secondary_opts)):
            yield from _option(f"{name} {flag}", flag, p.to_info_dict(), docs)
    for child in filter(docs.name, command.list_commands(context) if isinstance(command, click.Group) else ()):
        yield from commands(docs, command.get_command(context, child), f"{name} {child}", context)


def _keys(value, docs, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, docs, f"{prefix}[]")
    for name in filter(docs.name, value if isinstance(value, dict) else ()):
        yield f"{prefix}.{name}"
        yield from _keys(value[name], docs, f"{prefix}.{name}")


def _kacap(line):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def output(docs):
    for command, arguments in {
        "caption": "images/0.png --keywords ball --stages --no-record",
        "evaluate": "captions.csv --keywords 1 --against 1",
        **dict.fromkeys(("feedback list", "fields list", "history", "info"), ""),
    }.items():
        rows = map(json.loads, _kacap(f"{command} {arguments} --json").splitlines())
        yield from (f"kacap {command} --json: has {key[1:]}" for row in rows for key in _keys(row, docs))
    for kind, out, read in [
        ("csv", "exported.csv", csv.DictReader),
        ("hf", "metadata.jsonl", lambda file: map(json.loads, file)),
        ("coco", "exported.json", lambda file: [json.load(file)]),
    ]:
        _kacap(f"export images --format {kind} --out {out}")
        with Path(out).open(encoding="utf-8-sig", newline="") as file:
            yield from (f"an exported {kind} file: has {key[1:]}" for row in read(file) for key in _keys(row, docs))


@contextmanager
def _served():
    """The address that ``serve`` prints, and its token."""
    command = [sys.executable, "-m", "pyro_kacap", "serve", "images", "--port", "0", "--no-open"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        deadline = threading.Timer(120, server.kill)
        deadline.start()
        try:
            said = ""
            while not (address := re.search(r"(http://127\.0\.0\.1:\d+/)(?:\?token=(\S+))?", said)):
                line = server.stderr.readline()
                assert line, said
                said += line
            yield address.groups()
        finally:
            deadline.cancel()
            server.kill()


def _fields(schema, named, at):
    """Statements such as "body.order has the type string", which hold no schema's name."""
    if "$ref" in schema:
        yield from _fields(named[schema["$ref"].rpartition("/")[2]], named, at)
    for option in [*schema.get("anyOf", ()), *schema.get("allOf", ())]:  # an older pydantic wraps a $ref in allOf
        yield from _fields(option, named, at)
    if "type" in schema:
        yield f"{at} has the type {schema['type']}"
    yield from (f"{at} can be {choice}" for choice in schema.get("enum", ()))
    if "items" in schema:
        yield from _fields(schema["items"], named, f"{at}[]")
    for name, field in schema.get("properties", {}).items():
        yield from _fields(field, named, f"{at}.{name}")


def routes(docs):
    with _served() as (address, token), httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
        if client.get("api/state").is_success:
            yield "the API on loopback: needs no token"
        api = client.get("openapi.json", headers={"Authorization": f"Bearer {token}"}).json()
    named = api["components"]["schemas"]

    def schema_of(message):
        schema = message.get("content", {}).get("application/json", {}).get("schema", {})
        return named[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    for path, methods in api["paths"].items():
        for method, route in methods.items():
            subject = f"{method.upper()} {re.sub(r'{.*?}', '{id}', path)}"
            given = {f"{p['in']}.{p['name']}": p for p in route.get("parameters", ()) if p["in"] != "path"}
            body = schema_of(route.get("requestBody", {}))
            schemas = {name: p["schema"] for name, p in given.items()} | {"body": body}
            answers = {code: schema_of(answer) for code, answer in route["responses"].items() if code < "300"}
            required = [name for name, p in given.items() if p.get("required")]
            required += ["body"] if route.get("requestBody", {}).get("required") else []
            required += [f"body.{name}" for name in body.get("required", ())]
            yield f"{subject}: can be called"
            yield from (f"{subject}: requires {name}" for name in required)
            yield from (f"{subject}: answers {code}" for code in answers)
            for at, schema in [*schemas.items(), *(("answer", answer) for answer in answers.values())]:
                for statement in _fields(schema, named, at):
                    if all(map(docs.name, re.findall(r"\.(\w+)", statement))):
                        yield f"{subject}: {statement}"


def sites(docs):
    for name, version in VERSIONS.items():
        model = Workspace().load(version)
        batch = model.batch(
            [Feedback("images/0.png", "ball, snow", RED), Feedback("images/1.png", "ball, coal", GREEN)]
        )
        for part in ("model", "guide"):
            trace = poutine.util.prune_subsample_sites(poutine.trace(getattr(model, part)).get_trace(batch))
            for site, node in trace.nodes.items():
                if node["type"] == "sample" and docs.name(site.rpartition(".")[2]):
                    # The number of an insertion model's slots is drawn with its stages.
                    shape = "(slots,)" if (name, site) == ("insertion", "caption") else tuple(node["value"].shape)
                    yield f"the {name} {part}: {site} is {'observed' if node['is_observed'] else 'latent'}, {shape}"


def _python_page(left):
    assert "dog" in left["caption"].text
    assert "runway" in Captioner.load("aerial-model").vocabulary
    assert len(left["actions"]) == 10


def _workspace_page(left):
    assert isinstance(left["file"].result, Caption)
    assert "runway" in left["captioner"].vocabulary
    assert ("runway", "jet") in [item.keywords for item in left["workspace"].feedback()]


def _inputs_page(left):
    assert (len(left["dataset"].records), left["image"].mode) == (4, "RGB")


# For each page, a check of the names that its Python blocks leave.
EXAMPLES = {"python": _python_page, "workspace": _workspace_page, "inputs": _inputs_page}


def examples(docs):
    """Runs the verbatim copies of those blocks, with a toy model for the starter."""
    Image.open("images/0.png").save("photo.jpg")
    for number, name in [(0, "tile1"), (1, "tile2"), (2, "tile3"), (2, "tile")]:
        shutil.copy(f"images/{number}.png", f"{name}.png")
    for folder in ("tiles", "scans"):
        shutil.copytree("images", folder)
    toy = Workspace().load(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Captioner, "starter", classmethod(lambda cls, *_, **__: toy))
        for page, check in EXAMPLES.items():
            file, left = HERE / f"examples_{page}.txt", {}
            try:
                exec(compile(file.read_text("utf-8"), file, "exec"), left)
                check(left)
            except Exception:
                traceback.print_exc()  # pytest shows it beside the broken promise
            else:
                yield f"the examples of docs/{page}.md: run"


PARTS = (names, returned_values, commands, output, routes, sites, examples)
