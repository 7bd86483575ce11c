"""A network joined to its tokenizer."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from npgpt.api.classifier import Classifier
from npgpt.api.datasets import texts_of
from npgpt.api.generation import Continuation
from npgpt.api.machine import check_kernels, computing, new_network, out_of_memory, require_memory
from npgpt.batch import Array
from npgpt.errors import UserError
from npgpt.heads import TaskHead
from npgpt.runs.hub import TOKENIZER_FILES, find_folder
from npgpt.runs.model_files import ModelFolder, write_model
from npgpt.runs.storage import read_json
from npgpt.runs.tokenizer_files import read_tokenizer
from npgpt.scoring import mean_states, total_log_probabilities
from npgpt.settings.generation import Sampling
from npgpt.settings.machine import Machine
from npgpt.settings.options import parse
from npgpt.text.tokenizer import Tokenizer


class Model:
    """What `load`, `pretrain` and `finetune` return.

    Attributes:
        tokenizer: has `encode(text)`, `decode(ids)` and `len()`.
        folder: where the model was read from.
        result: the figures of the run that made it, or None if it is not from a finished run.
    """

    def __init__(self, source: ModelFolder, machine: Machine) -> None:
        self.tokenizer: Tokenizer = source.tokenizer
        self.folder: Path = source.path
        result = source.path / "result.json"
        self.result: dict[str, Any] | None = read_json(result) if result.exists() else None
        self._tuned: Classifier | None = None
        with computing(machine) as backend:
            self._network = new_network(backend, source.config)
            params = self._network.params
            require_memory(backend, 8 * params.count, "This model")
            check_kernels(backend, machine, source.config)
            if problem := source.problem:
                head = TaskHead(params, source.config, problem.outputs, problem.kind == "choice")
                self._tuned = Classifier(self._network, head, self.tokenizer, problem)
            params.allocate()
            source.load_into(self._network)

    def __fspath__(self) -> str:
        """A model may stand wherever its folder may, as in `finetune(model=base)`."""
        return str(self.folder)

    @out_of_memory("Give fewer tokens, or free some memory.")
    def logits(self, ids: Sequence[int] | Array) -> Array:
        """The next-token logits after each of `ids`: a NumPy array of shape (len(ids), vocabulary)."""
        if not all(np.ndim(number) == 0 and not isinstance(number, str) for number in ids):
            raise UserError("logits takes one sequence of token ids, such as tokenizer.encode(text) returns.")
        network, sequence = self._network, np.asarray(ids)
        states = network(network.pack([sequence]))[0]
        return network.backend.download(network.backend.ops.logits(states, network.tokens.data))

    def generate(self, prompt: str = "", **settings: Any) -> str:
        """The text that follows a prompt.

        The settings are `max_tokens`, `temperature`, `top_k`, `top_p`, `stop` and `seed`.
        """
        return "".join(
            Continuation(self._network, self.tokenizer, prompt, Sampling(**parse(Sampling, settings)))
        )

    @out_of_memory("Free some memory.")
    def score(self, texts: Any, *, text: str | int | None = None) -> Array:
        """Each text's mean log-probability, in nats a token. The first token is given, not scored."""
        sequences = self._encode(texts_of(texts, text), least=2)
        totals = total_log_probabilities(self._network, sequences, [1] * len(sequences))
        return totals / np.array([len(ids) - 1 for ids in sequences])

    @out_of_memory("Free some memory.")
    def embed(self, texts: Any, *, text: str | int | None = None) -> Array:
        """Each text's last-layer states, averaged over its tokens: an array of shape (texts, width)."""
        return mean_states(self._network, self._encode(texts_of(texts, text), least=1))

    def _encode(self, texts: Iterable[str], least: int) -> list[Array]:
        sequences = []
        for text in texts:
            sequences.append(np.array(self.tokenizer.encode(text)))
            if len(sequences[-1]) < least:
                raise UserError(
                    f"Text {len(sequences):,}, {text!r:.40}, is too short: the fewest tokens are {least}."
                )
        return sequences

    def predict(self, texts: Any, **columns: Any) -> list[dict[str, Any]]:
        """For each example, a fine-tuned model's `label`, and for classes the `probabilities` of them all.

        An example is a text, a pair of texts, or a question and its choices, as in training.
        """
        return self._classifier().predict(texts, columns)

    def _classifier(self) -> Classifier:
        if self._tuned is None:
            raise UserError(f"{self.folder} has not been fine-tuned, so it has no labels to predict.")
        return self._tuned

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a Hugging Face model folder. One that already holds a model is refused."""
        path = Path(folder).expanduser()
        if (path / "config.json").exists() or (path / "run.json").exists():
            raise UserError(f"{path} already holds a model. Choose another folder.")
        write_model(path, self._network, self.tokenizer, self._tuned.problem if self._tuned else None)


def load(model: str | os.PathLike[str], **settings: Any) -> Model:
    """Open a run folder, a Hugging Face folder or a Hugging Face name, of GPT-1 or GPT-2.

    The settings are those of `npgpt.settings.Machine`: `backend`, `kernels` and so on.
    """
    machine = Machine(**parse(Machine, settings))
    return Model(ModelFolder(find_folder(model)), machine)


def load_tokenizer(folder: str | os.PathLike[str]) -> Tokenizer:
    """Open a model's tokenizer alone, or the vocabulary files of the original GPT-1 release."""
    return read_tokenizer(find_folder(folder, TOKENIZER_FILES))
