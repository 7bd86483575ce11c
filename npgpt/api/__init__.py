"""The public functions. They join the maths to files, and the commands are built on them."""

from npgpt.api.finetuning import finetune
from npgpt.api.model import Model, load, load_tokenizer
from npgpt.api.pretraining import pretrain
from npgpt.gradcheck import check_gradients

__all__ = ["Model", "check_gradients", "finetune", "load", "load_tokenizer", "pretrain"]
