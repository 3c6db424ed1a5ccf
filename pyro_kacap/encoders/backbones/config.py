"""What kacap reads of a backbone's configuration. Transformers' own classes take seconds to import."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True, kw_only=True)
class TextConfig:
    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_key_value_heads: int
    head_dim: int
    rms_norm_eps: float
    rope_theta: float
    usual: bool  # it is a Llama with none of the options, so it can be packed

    @classmethod
    def of(cls, whole: dict[str, Any]) -> "TextConfig":
        """The defaults are Llama's. A ``ValueError`` says why kacap's layers cannot be put into this model."""
        given = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4, **whole.get("text_config", {})}
        if "quantization_config" in whole:
            raise ValueError("its weights are quantized, and kacap learns through plain ones")
        if {*given.get("layer_types", ())} - {"full_attention"} or given.get("use_sliding_window"):
            raise ValueError("some of its layers do not attend to the whole prompt")
        if missing := {"vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads"} - given.keys():
            raise ValueError(f"its config.json does not give the language model's {min(missing)}")
        rope = given.get("rope_parameters") or given.get("rope_scaling") or {"rope_type": "default"}  # by version
        heads = given["num_attention_heads"]
        found = {"head_dim": given["hidden_size"] // heads, "num_key_value_heads": heads, **given, **rope}
        kind = given.get("model_type", "llama"), given["hidden_act"], rope.get("rope_type")
        options = given.get("attention_bias"), given.get("mlp_bias"), whole.get("tie_word_embeddings")
        found["usual"] = kind == ("llama", "silu", "default") and not any(options)
        return cls(**{field.name: found[field.name] for field in fields(cls)})
