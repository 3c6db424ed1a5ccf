"""Describes kacap through its public surface alone, so that moving an internal module changes nothing here.

``release.json`` holds this description of commit 3235c6b. Never rewrite it to make a test pass: to pin a later release,
run ``release_surface.py OUT.json`` on it.
"""

import dataclasses
import hashlib
import inspect
import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import click
import pytest
import torch
from click.testing import CliRunner
from pyro import poutine
from safetensors import safe_open

import pyro_kacap
from pyro_kacap import Captioner, Feedback, Workspace, analysis, data
from pyro_kacap.cli import main
from pyro_kacap.models import Tempering

SAMPLE = Path(__file__).parents[1] / "stored" / "workspace_1_model_1.zip"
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


def broken(then, now, path=()):
    """A line for each promise of ``then`` that ``now`` does not keep. A list is a set that may grow, unless named."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            yield from broken(then[key], now.get(key, "(gone)"), (*path, key))
        return
    if not (isinstance(then, list) and isinstance(now, list)):
        kept = then == now
    elif path[-1] == "required":
        kept = all(item in then for item in now)
    elif path[-1] == "positional":
        kept = now[: len(then)] == then
    elif path[-1] == "uncertainties":
        kept = now == pytest.approx(then, abs=1e-3)
    elif path[-1] in ("words", "alternatives"):
        kept = now == then
    else:
        kept = all(item in now for item in then)
    if not kept:
        yield f"{' > '.join(path)}: was {then}, is {now}"


def _signature(function):
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    given = [p for p in given if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {
        "positional": [p.name for p in given if p.kind is p.POSITIONAL_OR_KEYWORD],
        "required": [p.name for p in given if p.default is p.empty],
        "defaults": [f"{p.name}={p.default!r}" for p in given if p.default is not p.empty],
    }


def _members(thing):
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    return sorted(name for name in {*dir(thing), *fields} if not name.startswith("_"))


def signatures():
    found = {"exports": {module.__name__: sorted(module.__all__) for module in (pyro_kacap, analysis)}}
    found["Tempering"] = _signature(Tempering)
    found["KacapError"] = issubclass(pyro_kacap.KacapError, Exception)
    named = {name: getattr(module, name) for module in (pyro_kacap, analysis) for name in module.__all__}
    named |= {f"data.{name}": getattr(data, name) for name in ("find_images", "load_image", "read_captions")}
    for name, thing in named.items():
        if inspect.isclass(thing) and issubclass(thing, Exception):
            continue
        if thing is not Captioner:
            found[name] = _signature(thing)
        if inspect.isclass(thing):
            found[f"{name} members"] = members = _members(thing)
            methods = [member for member in members if inspect.isroutine(getattr(thing, member, None))]
            found |= {f"{name}.{method}": _signature(getattr(thing, method)) for method in methods}
    return found


def returned_values():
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
        "Dataset": dataset,
        "Record": dataset.records[0],
    }
    workspace.delete_feedback(item.id for item in workspace.feedback() if item.pending)  # so that nothing is trained
    return {name: _members(value) for name, value in (values | {"UpdateOutcome": workspace.update()}).items()}


def _parameter(parameter):
    info = parameter.to_info_dict()
    facts = {"takes": "nothing" if info.get("is_flag") else info["nargs"]}
    default = info["default"] if isinstance(info["default"], str | int | float) else None  # click's "unset" varies
    facts["default"] = bool(default) if info.get("is_flag") and not info["secondary_opts"] else default
    extras = {"choices": list(info["type"].get("choices", ())), "multiple": info["multiple"], "envvar": info["envvar"]}
    return facts | {key: value for key, value in extras.items() if value}


def commands(command=main, name="kacap", parent=None):
    context = click.Context(command, parent, **command.context_settings)
    parameters = command.get_params(context)
    # An argument goes by its place, since a user never types its name.
    named = {f"argument {i}": p for i, p in enumerate(p for p in parameters if isinstance(p, click.Argument))}
    named |= {flag: p for p in parameters if isinstance(p, click.Option) for flag in (*p.opts, *p.secondary_opts)}
    found = {name: {"required": [key for key, p in named.items() if p.required]}}
    found |= {f"{name} {key}": _parameter(p) for key, p in named.items()}
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        found |= commands(command.get_command(context, child), f"{name} {child}", context)
    return found


def _keys(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in _keys(item, f"{prefix}[]")} | {prefix}
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in _keys(item, f"{prefix}.{name}")} | {prefix}
    return {prefix}


def json_keys():
    found = {}
    for line in (
        "caption images/0.png --keywords ball --stages --no-record",
        "evaluate captions.csv --keywords 1 --against 1",
        "feedback list",
        "history",
        "info",
    ):
        result = CliRunner().invoke(main, [*line.split(), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        keys = {key for row in result.stdout.splitlines() for key in _keys(json.loads(row))}
        found[line] = sorted(key[1:] for key in keys if key)
    return found


def _openapi():
    command = [sys.executable, "-m", "pyro_kacap", "serve", "images", "--port", "0", "--no-open"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        deadline = threading.Timer(120, server.kill)
        deadline.start()
        try:
            said = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+/", said)):
                line = server.stderr.readline()
                assert line, said
                said += line
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{address[0]}openapi.json", timeout=60) as answer:
                return json.load(answer)
        finally:
            deadline.cancel()
            server.kill()


def _fields(schema, named, at):
    """Facts such as ``body.order: string``, which hold no schema's name."""
    if "$ref" in schema:
        yield from _fields(named[schema["$ref"].rpartition("/")[2]], named, at)
    for option in schema.get("anyOf", ()):
        yield from _fields(option, named, at)
    if "type" in schema:
        yield f"{at}: {schema['type']}"
    if "default" in schema:
        yield f"{at} = {schema['default']!r}"
    yield from (f"{at} can be {choice}" for choice in schema.get("enum", ()))
    if "items" in schema:
        yield from _fields(schema["items"], named, f"{at}[]")
    for name, field in schema.get("properties", {}).items():
        yield from _fields(field, named, f"{at}.{name}")


def routes():
    api, found = _openapi(), {}
    named = api["components"]["schemas"]

    def schema_of(message):
        schema = message.get("content", {}).get("application/json", {}).get("schema", {})
        return named[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    for path, methods in api["paths"].items():
        for method, route in methods.items():
            # A client never sends the name of a path's parameter.
            given = {f"{p['in']}.{p['name']}": p for p in route.get("parameters", ()) if p["in"] != "path"}
            body = schema_of(route.get("requestBody", {}))
            schemas = {name: p["schema"] for name, p in given.items()} | {"body": body}
            answers = {code: schema_of(answer) for code, answer in route["responses"].items() if code < "300"}
            required = [name for name, p in given.items() if p.get("required")]
            required += ["body"] if route.get("requestBody", {}).get("required") else []
            found[f"{method.upper()} {re.sub(r'{.*?}', '{}', path)}"] = {
                "required": required + [f"body.{name}" for name in body.get("required", ())],
                "statuses": list(answers),
                "fields": [fact for at, schema in (schemas | answers).items() for fact in _fields(schema, named, at)],
            }
    return found


def _batch(model):
    return model.batch([Feedback("images/0.png", "ball, snow", RED), Feedback("images/1.png", "ball, coal", GREEN)])


def _sites(program, batch):
    trace = poutine.trace(program).get_trace(batch)
    return {
        name: f"{'observed' if site['is_observed'] else 'latent'} {tuple(site['value'].shape)}"
        for name, site in poutine.util.prune_subsample_sites(trace).nodes.items()
        if site["type"] == "sample"
    }


def sites():
    found = {}
    for name, version in VERSIONS.items():
        model = Workspace().load(version)
        found |= {f"{name} {part}": _sites(getattr(model, part), _batch(model)) for part in ("model", "guide")}
    insertion = found["insertion model"]
    insertion["caption"] = re.sub(r"\d+", "slots", insertion["caption"])  # their number is drawn with the stages
    return found


def starter():
    model = Captioner.starter()
    return {
        "encoder": model.encoder_name,
        "vocabulary": hashlib.sha256(json.dumps(model.vocabulary).encode()).hexdigest(),
        # Its own batch would need the real encoder. The guide has every latent site, and looks at no image.
        "sites": _sites(model.guide, _batch(Workspace().load(1))),
    }


def captions():
    found = {}
    for name, version in VERSIONS.items():
        model = Workspace().load(version)
        for image, keywords in ((0, ""), (0, "snow, ball"), (1, "blue"), (1, "zebra"), (2, "MRI, 3.5 cm")):
            caption = model.caption(f"images/{image}.png", keywords, beam=3)
            found[f"{name} {image}.png [{keywords}]"] = {
                "text": caption.text,
                "alternatives": list(caption.alternatives),
                "words": [f"*{word.text}" if word.keyword else word.text for word in caption.words],
                "uncertainties": [round(word.uncertainty, 5) for word in caption.words],
            }
    return found


def stored_tensors():
    found = {}
    for name, version in VERSIONS.items():
        Workspace().load(version).save(name)
        with safe_open(Path(name, "weights.safetensors"), "pt") as file:
            found[name] = sorted(file.keys())
    return found


PARTS = (signatures, returned_values, commands, json_keys, routes, sites, starter, captions, stored_tensors)

if __name__ == "__main__":
    blocks = []
    for part in PARTS:
        with tempfile.TemporaryDirectory() as scratch, inside_sample(Path(scratch)):
            lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in part().items()]
        blocks.append(f'"{part.__name__}": {{\n' + ",\n".join(lines) + "\n}")
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(blocks) + "\n}\n")
