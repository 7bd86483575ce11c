"""Model folders in Hugging Face's layout, for GPT-1 (`openai-gpt`) and GPT-2."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from npgpt.batch import Array
from npgpt.config import Config
from npgpt.errors import UserError
from npgpt.model import Transformer
from npgpt.runs.storage import TensorFile, read_json, reading, write_json, write_tensors
from npgpt.runs.tokenizer_files import read_tokenizer, write_tokenizer
from npgpt.tasks.problem import Problem
from npgpt.text.tokenizer import END_OF_TEXT, Tokenizer

PREFIX, LSTM_TYPE = "transformer.", "npgpt-lstm"
SIZES = {
    "vocab_size": "vocab_size",
    "context": "n_positions",
    "layers": "n_layer",
    "width": "n_embd",
    "heads": "n_head",
}
# Options of transformers' models that we have in only one form, with the names for that form.
FIXED: dict[str, tuple[Any, ...]] = {
    "afn": ("gelu",),
    "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
    "tie_word_embeddings": (True,),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
}
BLOCK_NAMES = {
    "attention.qkv": "attn.c_attn.weight",
    "attention.qkv_bias": "attn.c_attn.bias",
    "attention.project": "attn.c_proj.weight",
    "attention.project_bias": "attn.c_proj.bias",
    "feed_forward.expand": "mlp.c_fc.weight",
    "feed_forward.expand_bias": "mlp.c_fc.bias",
    "feed_forward.project": "mlp.c_proj.weight",
    "feed_forward.project_bias": "mlp.c_proj.bias",
}


def tensor_names(config: Config) -> dict[str, str]:
    """Hugging Face's name, less its prefix, for each of the Transformer's parameters."""
    if config.architecture == "lstm":  # which transformers does not have
        return {}
    tables = ("wte", "wpe") if config.norm_first else ("tokens_embed", "positions_embed")
    names = {"embedding.tokens": f"{tables[0]}.weight", "embedding.positions": f"{tables[1]}.weight"}
    our_norms, their_norms = [], []
    for block in range(config.layers):
        names |= {f"blocks.{block}.{ours}": f"h.{block}.{theirs}" for ours, theirs in BLOCK_NAMES.items()}
        our_norms += [f"blocks.{block}.attention", f"blocks.{block}.feed_forward"]
        their_norms += [f"h.{block}.ln_1", f"h.{block}.ln_2"]
    if config.norm_first:  # we file a norm under what comes before it, and GPT-2 under what comes after
        our_norms, their_norms = ["embedding", *our_norms], [*their_norms, "ln_f"]
    for ours, theirs in zip(our_norms, their_norms, strict=True):
        names |= {f"{ours}.gain": f"{theirs}.weight", f"{ours}.shift": f"{theirs}.bias"}
    return names


class ModelFolder:
    """A folder to read a model from. The weights stay on disk until they are asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with config_values(path) as values:
            self.config, task = parse_config(values), values.get("npgpt_task")
            self.problem = None if task is None else Problem(**task)
        self.tokenizer = read_tokenizer(path)
        if len(self.tokenizer) > self.config.vocab_size:
            raise UserError(
                f"In {path}, the tokenizer (tokenizer.json or vocab.json) has {len(self.tokenizer):,} tokens "
                f"but the model only {self.config.vocab_size:,}, by config.json."
            )
        self.names = tensor_names(self.config)

    @cached_property
    def file(self) -> TensorFile:
        return TensorFile(self.path / "model.safetensors")

    def read(self, name: str, shape: tuple[int, ...]) -> Array:
        """The tensor for one of our parameters."""
        theirs = self.names.get(name, name)
        spellings = [PREFIX + theirs, theirs, *["lm_head.weight"] * (name == "embedding.tokens")]
        return self.file.read(next((each for each in spellings if each in self.file.shapes), theirs), shape)

    def load_into(self, network: Transformer) -> None:
        params = network.params
        params.load((name, self.read(name, param.shape)) for name, param in params.named.items())


@contextmanager
def config_values(folder: Path) -> Iterator[Mapping[str, Any]]:
    """The contents of config.json. A fault met in using them is reported as the file's."""
    if not (folder / "config.json").is_file():
        raise UserError(f"{folder} is not a model folder: it has no config.json.")
    with reading(folder / "config.json"):
        yield read_json(folder / "config.json")


def read_config(folder: Path) -> Config:
    with config_values(folder) as values:
        return parse_config(values)


def parse_config(values: Mapping[str, Any]) -> Config:
    if values["model_type"] not in ("openai-gpt", "gpt2", LSTM_TYPE):
        raise UserError(f"the model is of type {values['model_type']!r}; npgpt reads openai-gpt and gpt2.")
    for key, accepted in FIXED.items():
        if values.get(key, accepted[0]) not in accepted:
            raise UserError(f"{key} is {values[key]!r}, and npgpt supports only {accepted[0]!r}.")
    return Config(
        **{ours: values[theirs] for ours, theirs in SIZES.items()},
        feed_forward=values.get("n_inner") or 4 * values["n_embd"],
        dropout=float(values.get("resid_pdrop", 0.1)),
        epsilon=float(values.get("layer_norm_epsilon", 1e-5)),
        norm_first=values["model_type"] == "gpt2",
        architecture="lstm" if values["model_type"] == LSTM_TYPE else "transformer",
    )


def format_config(config: Config, tokenizer: Tokenizer) -> dict[str, Any]:
    values = {theirs: getattr(config, ours) for ours, theirs in SIZES.items()}
    values |= dict.fromkeys(["embd_pdrop", "attn_pdrop", "resid_pdrop"], config.dropout)
    values |= {"layer_norm_epsilon": config.epsilon, "tie_word_embeddings": True}
    if config.architecture == "lstm":
        return {"model_type": LSTM_TYPE, "n_inner": config.feed_forward, **values}
    if not config.norm_first:
        return {
            "model_type": "openai-gpt",
            "architectures": ["OpenAIGPTLMHeadModel"],
            "afn": "gelu",
            **values,
        }
    values |= dict.fromkeys(["bos_token_id", "eos_token_id"], tokenizer.vocab.get(END_OF_TEXT))
    values |= {"activation_function": "gelu_new", "n_inner": config.feed_forward}
    return {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], **values}


def write_model(
    folder: Path, network: Transformer, tokenizer: Tokenizer, problem: Problem | None = None
) -> None:
    """A task head's tensors lie beside the others, under their own names."""
    names = {ours: PREFIX + theirs for ours, theirs in tensor_names(network.config).items()}
    weights = network.backend.download(network.params.weights)
    tensors = {names.get(name, name): param.view(weights) for name, param in network.params.named.items()}
    write_tokenizer(folder, tokenizer)
    write_tensors(folder / "model.safetensors", tensors, {"format": "pt"})
    config = format_config(network.config, tokenizer) | ({"npgpt_task": asdict(problem)} if problem else {})
    write_json(folder / "config.json", config)
    # Left to itself, transformers' pipeline would generate past a short context, and fail.
    ends = {key: config[key] for key in ("bos_token_id", "eos_token_id") if key in config}
    write_json(folder / "generation_config.json", {"max_length": network.config.context, **ends})
