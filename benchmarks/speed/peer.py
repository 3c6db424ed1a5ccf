"""Runs in the peer's own environment. Each line of input lists captions to write; each of output, their seconds.

The weights are random, which changes no timing since every caption's length is fixed.
"""

import json
import sys
import time

import torch
import transformers

shape = json.loads(sys.argv[1])
torch.set_num_threads(shape["threads"])
config = transformers.BartConfig(
    vocab_size=shape["words"],
    d_model=shape["width"],
    decoder_layers=shape["layers"],
    decoder_ffn_dim=shape["units"],
    decoder_attention_heads=shape["heads"],
    forced_eos_token_id=None,
)
decoder = transformers.BartForCausalLM(config).eval()
image = torch.randn(1, shape["feature_tokens"], shape["width"])
print(transformers.__version__, flush=True)

for line in sys.stdin:
    times = []
    for keywords, length in json.loads(line):  # one call takes one set of keywords, so there is no batch
        started = time.perf_counter()
        written = decoder.generate(
            torch.zeros(1, 1, dtype=torch.long),
            encoder_hidden_states=image,
            force_words_ids=[[word] for word in keywords],
            num_beams=shape["beam"],
            min_new_tokens=length,
            max_new_tokens=length,
        )
        times.append(time.perf_counter() - started)
        assert written.shape[1] == 1 + length
    print(json.dumps(times), flush=True)
