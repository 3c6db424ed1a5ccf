"""The backbone as people run it today: transformers' ``generate``, and llama.cpp's server. Each reads one tile."""

import base64
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

BACKBONE, INSTRUCTION = "HuggingFaceTB/SmolVLM-500M-Instruct", "Describe the image in one short sentence."
_SLOTS, _LONGEST_PROMPT = 4, 120  # a second tile would make the prompt longer


class Stock:
    def __init__(self, dtype: torch.dtype | str, revision: str) -> None:
        tile = {"size": {"longest_edge": 512}, "do_image_splitting": False}
        self.processor = AutoProcessor.from_pretrained(BACKBONE, revision=revision, **tile)
        self.model = AutoModelForImageTextToText.from_pretrained(BACKBONE, revision=revision, dtype=dtype)

    def inputs(self, images: Sequence[Path], instruction: str = INSTRUCTION) -> Any:
        prompt = f"<|im_start|>User:<image>{instruction}<end_of_utterance>\nAssistant:"
        pictures = [[Image.open(image).convert("RGB")] for image in images]
        return self.processor(text=[prompt] * len(images), images=pictures, return_tensors="pt").to(self.model.dtype)

    @torch.no_grad()
    def seen(self, inputs: Any) -> dict[str, Any]:
        """The same inputs, with the vision tower's work done."""
        embedded = self.model.get_input_embeddings()(inputs.input_ids)
        tokens = self.model.get_image_features(inputs.pixel_values, return_dict=True).pooler_output
        embedded[inputs.input_ids == self.model.config.image_token_id] = torch.cat([*tokens]).view(
            -1, embedded.shape[-1]
        )
        return {"inputs_embeds": embedded, "attention_mask": inputs.attention_mask}

    def write(self, inputs: Any, length: int, beam: int = 1) -> list[str]:
        written = self.model.generate(**inputs, min_new_tokens=length, max_new_tokens=length, num_beams=beam)
        return self.processor.batch_decode(written[:, -length:], skip_special_tokens=True)


@contextmanager
def llama_server(program: Path, models: Path) -> Iterator[Callable[[Sequence[Path], int], list[str]]]:
    """``models`` holds model.gguf and mmproj.gguf."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --threads {torch.get_num_threads()} --parallel {_SLOTS} --ctx-size 2048"
    files = "--model", models / "model.gguf", "--mmproj", models / "mmproj.gguf"
    address, opener = f"http://127.0.0.1:{port}", build_opener(ProxyHandler({}))

    def write(image: Path, length: int) -> str:
        url = f"data:image/jpeg;base64,{base64.b64encode(image.read_bytes()).decode()}"
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": INSTRUCTION}]
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": length, "ignore_eos": True}
        request = Request(f"{address}/v1/chat/completions", json.dumps(body | {"temperature": 0}).encode())
        answer = json.load(opener.open(request))
        if answer["usage"]["prompt_tokens"] > _LONGEST_PROMPT:
            raise ValueError("llama.cpp read several tiles; docs/speed.md says how to build it for one.")
        return answer["choices"][0]["message"]["content"]

    with subprocess.Popen([program, *files, *options.split()], stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError):
                    opener.open(f"{address}/health")
                    break
                time.sleep(0.2)
            with ThreadPoolExecutor(_SLOTS) as clients:
                yield lambda images, length: [*clients.map(write, images, [length] * len(images))]
        finally:
            server.terminate()


if __name__ == "__main__":  # a minimal script, which imports nothing of kacap's
    revision, image, length = sys.argv[1:]
    stock = Stock("auto", revision)
    print(*stock.write(stock.inputs([Path(image)]), int(length)))
