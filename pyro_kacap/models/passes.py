"""``InsertionNetwork.forward`` for decoding. That is the readable path, and this the fast one."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.models.batch import Canvas
from pyro_kacap.models.frozen import FoldedPrompt, Frozen
from pyro_kacap.models.insertion_network import InsertionNetwork, two_way_bias
from pyro_kacap.models.layers import IN_ROWS
from pyro_kacap.models.network import Context


class Passes:
    """Every word sees every other, so there is no cache: only the images' side is kept between stages."""

    def __init__(self, network: InsertionNetwork, context: Context, frozen: Frozen | None = None) -> None:
        self._layers, word_scores = frozen or Frozen.of(network, context.latents)
        self._network, self._context = network, context.scored_by(word_scores)
        self._prompts = [FoldedPrompt.of(*pair) for pair in zip(network.blocks, context.memories, strict=True)]

    def __call__(self, canvas: Canvas) -> Tensor:
        network, context, rows = self._network, self._context, len(canvas.image)
        canvas = canvas.to(context.image.device)
        inputs, word_bias = context.words.inputs(canvas.words), two_way_bias(canvas.present)
        x = network.embed(context, canvas, inputs, IN_ROWS)
        for layer, prompt in zip(self._layers, self._prompts, strict=True):
            new, tokens = layer.query_key_value(x), layer.pseudo_tokens
            keys, values = torch.cat([tokens.expand(-1, rows, -1, -1, -1), new[1:]], 3)
            x = layer.attend(x, new[0], keys, values, F.pad(word_bias, (tokens.shape[3], 0)))
            if len(context.image) == 1:  # its rows can share its prompt, with no copy
                x = prompt.attend(x.view(1, -1, x.shape[-1])).view_as(x)
            else:
                x = prompt.select(canvas.image).attend(x)
            x = layer.transform(x)
        return network.logits(context, canvas, inputs.flatten(0, 1), x.flatten(0, 1), canvas.open.flatten())
