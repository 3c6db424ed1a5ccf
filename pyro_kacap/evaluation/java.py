"""The two Java programs that pycocoevalcap ships: the Penn Treebank tokenizer, and METEOR.

Its own wrappers write into the installed package, follow the user's locale, and wait for ever if Java dies.
"""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pycocoevalcap.meteor import meteor
from pycocoevalcap.tokenizer import ptbtokenizer

_SETTINGS = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")


class NoJava(Exception):
    """Java is missing or failed. The message is the cause."""


def ptb_tokens(lines: Sequence[str]) -> list[list[str]]:
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    arguments = ["-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    return [line.rstrip().split(" ") for line in _run(arguments, lines)]


def meteor_statistics(pairs: Sequence[tuple[str, Sequence[str]]]) -> list[list[float]]:
    """For each tokenized (caption, references), the 23 counts from which METEOR 1.5 computes its score."""
    jar = Path(meteor.__file__).with_name(meteor.METEOR_JAR)
    arguments = ["-Xmx2G", "-XX:+UseSerialGC", "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"]
    lines = [" ||| ".join(t.replace("|||", "") for t in ("SCORE", *truth, caption)) for caption, truth in pairs]
    return [[float(count) for count in line.split()] for line in _run(arguments, lines)]


def _run(arguments: list[str], lines: Sequence[str]) -> list[str]:
    """One line of output for each of input."""
    if (java := shutil.which("java")) is None:
        raise NoJava("Java is not installed")
    text = "".join(f"{line}\n" for line in lines).encode("utf-8", "replace")
    try:
        done = subprocess.run([java, *_SETTINGS, *arguments], input=text, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        said = (getattr(error, "stderr", None) or b"").decode("utf-8", "replace").strip().partition("\n")[0]
        raise NoJava(f"Java failed ({said or type(error).__name__})") from error
    output = done.stdout.decode("utf-8", "replace").split("\n")[:-1]
    if len(output) != len(lines):
        raise NoJava(f"Java gave {len(output):,} lines for {len(lines):,}")
    return output
