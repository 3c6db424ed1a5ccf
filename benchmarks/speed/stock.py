"""A script that only imports the libraries, loads the stock float32 encoder, and runs it on an image."""

import sys

import pyro  # noqa: F401 - one of the libraries
import torch
from PIL import Image
from transformers import SiglipImageProcessorPil, SiglipVisionModel

processor, network = (
    SiglipImageProcessorPil.from_pretrained(sys.argv[1]),
    SiglipVisionModel.from_pretrained(sys.argv[1]),
)
with torch.inference_mode():
    network(processor([Image.open(sys.argv[2])], return_tensors="pt").pixel_values)
