"""A network joined to its tokenizer."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from npgpt.api.answerer import Answerer, conversation_of
from npgpt.api.classifier import Classifier
from npgpt.api.datasets import refuse_file_name, texts_of
from npgpt.api.generation import Continuations
from npgpt.api.inspection import attention_maps
from npgpt.api.machine import check_kernels, computing, using
from npgpt.api.memory import require_memory
from npgpt.batch import Array
from npgpt.config import Config
from npgpt.errors import UserError
from npgpt.heads import TaskHead
from npgpt.inference.scoring import hidden_states, log_probabilities, pooled_states
from npgpt.model import Transformer
from npgpt.params import Params
from npgpt.runs.architectures import Architecture, architecture_for
from npgpt.runs.export import export_classifier
from npgpt.runs.folder import RESULT, read_result
from npgpt.runs.hub import TOKENIZER_FILES, find_folder
from npgpt.runs.maths import STANDARD, Maths, differing_ops, warn_of_edits
from npgpt.runs.model_files import ModelFolder, require_vacant, write_model
from npgpt.runs.tokenizer_files import read_tokenizer
from npgpt.settings.generation import Sampling
from npgpt.settings.machine import Machine
from npgpt.settings.options import listing, parse
from npgpt.tables.messages import are_messages
from npgpt.tasks.problem import Answering
from npgpt.terminal.console import quietly, report_lost_starts, warn
from npgpt.text.tokenizer import Tokenizer, require_text


class Model:
    """What `load`, `pretrain` and `finetune` return. It can be pickled and copied.

    Attributes:
        network: the `Transformer`, with its `config`, `blocks` and `params`.
        tokenizer: has `encode(text)`, `decode(ids)` and `len()`.
        folder: where the model was read from.
        result: the figures of the run that made it, or None if it is not from a finished run.
    """

    # A pickle from an earlier release lacks these two.
    _maths: Maths = STANDARD  # the record of the ops that it was trained with
    _answering: Answering | None = None

    def __init__(
        self,
        source: ModelFolder,
        machine: Machine,
        architecture: Architecture | None = None,
        quiet: bool = False,
    ) -> None:
        self.tokenizer: Tokenizer = source.tokenizer
        self.folder: Path = source.path
        is_finished_run = (source.path / RESULT).exists()
        self.result: dict[str, Any] | None = read_result(source.path) if is_finished_run else None
        self._machine, self._quiet, self._problem = machine, quiet, source.problem
        self._maths, self._answering = source.maths, source.answering
        self._build(architecture_for(source.config.architecture, architecture), source.config, source.tensors)

    def _build(
        self,
        architecture: Architecture,
        config: Config,
        tensors: Callable[[Params], Iterable[tuple[str, Array]]],
    ) -> None:
        with quietly(self._quiet), computing(self._machine) as backend:
            params, problem = backend.new_params(), self._problem
            self.network: Transformer = architecture(params, config)
            self._head: TaskHead | None = None
            if problem:
                self._head = TaskHead(params, config, problem.outputs, problem.kind == "choice")
            require_memory(backend, 8 * params.count, "This model")
            check_kernels(self.network, self._machine)
            params.load(tensors(params))
        warn_of_edits(self._maths, self.folder)

    @contextmanager
    def _computing(self) -> Iterator[None]:
        advice = "Give fewer tokens at once, or free some memory."
        with quietly(self._quiet), using(self.network.backend, self._machine.threads, advice):
            yield

    def __repr__(self) -> str:
        task = ""
        if self._answering:
            task = ", fine-tuned to answer"
        elif self._problem:
            task = f", fine-tuned for {self._problem.summary}"
        return f"<npgpt.Model from {self.folder}: {self.network}{task}>"

    def __fspath__(self) -> str:
        """A model may stand wherever its folder may, as in `finetune(model=base)`."""
        return str(self.folder)

    def __getstate__(self) -> tuple[Any, ...]:
        """The weights go with it, so it needs no folder. The back end is made anew."""
        attributes = {name: value for name, value in vars(self).items() if name not in ("network", "_head")}
        return attributes, type(self.network), self.network.config, self.network.params.tensors()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        attributes, architecture, config, tensors = state
        vars(self).update(attributes)
        self._build(architecture, config, lambda _: tensors.items())

    def logits(self, ids: Sequence[int] | Array) -> Array:
        """The next-token logits after each of `ids`: a NumPy array of shape (len(ids), vocabulary)."""
        if not isinstance(ids, Iterable) or any(np.ndim(token) or isinstance(token, str) for token in ids):
            raise UserError("logits takes one sequence of token ids, such as tokenizer.encode(text) returns.")
        with self._computing():
            return self.network.logits(self.network.states([ids]))

    def hidden_states(self, text: str) -> Array:
        """(layers + 1, tokens, width): the embeddings, then each block's output."""
        backend, ids = self.network.backend, np.array(self.tokenizer.encode(text))
        with self._computing():
            states = hidden_states(self.network, [ids])
            return np.stack([backend.download(h.astype(backend.dtype)) for h in states])

    def attention(self, text: str) -> Array:
        """(layers, heads, tokens, tokens): the weight that each row's token gives to each column's."""
        with self._computing():
            return attention_maps(self.network, self.tokenizer.encode(text))

    @listing(Sampling)
    def generate(self, prompt: Any = "", **settings: Any) -> Any:
        """The text that follows a prompt. With `samples`, a list; for a list of prompts, one for each.

        The default seed is 0, so a call repeats. `seed=None` draws afresh. A model that was fine-tuned to
        answer gives its answer alone, by default the likeliest, and its prompt may be a list of messages.
        """
        if isinstance(prompt, str):
            refuse_file_name(prompt)
        with self._computing():
            continuations = self._continuations(prompt, settings)
            results: list[Any] = continuations.texts()
        samples = continuations.settings.samples
        if samples:
            results = [results[start : start + samples] for start in range(0, len(results), samples)]
        return results[0] if is_one_prompt(prompt) else results

    @listing(Sampling)
    def stream(self, prompt: Any = "", **settings: Any) -> Iterator[str]:
        """The text that `generate` gives for one prompt, in pieces as it comes."""
        if not is_one_prompt(prompt) or settings.get("samples") is not None:
            raise UserError("A stream is one sample of one prompt. For several, open a stream for each.")
        with self._computing():
            pieces = self._continuations(prompt, settings).stream()

        def next_piece() -> str | None:
            with self._computing():  # for one piece, so that nothing is held while the caller runs
                return next(pieces, None)

        return (piece for piece in iter(next_piece, None))  # a generator, so that it can be closed

    def _continuations(self, prompt: Any, settings: dict[str, Any]) -> Continuations:
        given = parse(Sampling, settings)
        if "seed" in settings and settings["seed"] is None:  # for any other setting, None means the default
            given["seed"] = "none"
        if answerer := self._answerer():
            asked = [conversation_of(prompt)] if is_one_prompt(prompt) else answerer.conversations(prompt, {})
            return answerer.continuations(asked, answerer.sampling(given))
        if are_messages(prompt):
            raise UserError(
                f"{self.folder} has not been fine-tuned to answer, so it takes a text, not messages."
            )
        texts = [prompt] if is_one_prompt(prompt) else texts_of(prompt, None)
        prompts = [self.tokenizer.encode_piece(require_text(text)) for text in texts]
        report_lost_starts("prompts", map(len, prompts), self.network.config.context)
        return Continuations(self.network, self.tokenizer, prompts, Sampling(**given))

    def _answerer(self) -> Answerer | None:
        if self._answering is None:
            return None
        return Answerer(self.network, self.tokenizer, self._answering)

    def score(
        self,
        texts: Any,
        *,
        context: str | Iterable[str] = "",
        per_token: bool = False,
        text: str | int | None = None,
    ) -> Any:
        """Each text's mean log-probability, in nats a token, or with `per_token` a list of arrays of them.

        With a `context`, or one for each text, all the text's tokens are scored as its continuation. Without,
        the first is given. A text with nothing to score gets NaN. `text` picks the column of a table.
        """
        endings = [require_text(each) for each in texts_of(texts, text)]
        contexts = list(texts_of(context, None))
        if isinstance(context, str):
            contexts *= len(endings)
        if len(contexts) != len(endings):
            raise UserError(f"There are {len(endings):,} texts, but {len(contexts):,} contexts.")
        sequences, given = [], []
        for before, ending in zip(contexts, endings, strict=True):
            start = self.tokenizer.encode_piece(require_text(before))
            rest = self.tokenizer.encode_piece(ending) if start else self.tokenizer.encode(ending)
            sequences.append(np.array(start + rest))
            given.append(max(1, len(start)))
        lengths = [len(ids) - 1 for ids, before in zip(sequences, contexts, strict=True) if before]
        report_lost_starts("contexts", lengths, self.network.config.context)
        stretches = [[np.empty(0)] for _ in sequences]
        with self._computing():
            for number, stretch in log_probabilities(self.network, sequences, given):
                stretches[number].append(stretch)
        values = [np.concatenate(parts) for parts in stretches]
        warn_of_short([len(each) == 0 for each in values])
        if per_token:
            return values
        return np.array([each.mean() if len(each) else np.nan for each in values])

    def embed(
        self, texts: Any, *, layer: int = -1, pooling: str = "mean", text: str | int | None = None
    ) -> Array:
        """(texts, width): each text's states, pooled by "mean" or at the "last" token. NaN for no tokens.

        `layer` counts as `hidden_states` does: 0 is the embeddings. `text` picks the column of a table.
        """
        layers = self.network.config.layers
        if layer not in range(-layers - 1, layers + 1) or pooling not in ("mean", "last"):
            raise UserError(
                f'embed takes a layer from {-layers - 1} to {layers}, and "mean" or "last" pooling.'
            )
        sequences = [np.array(self.tokenizer.encode(each)) for each in texts_of(texts, text)]
        if pooling == "last":
            report_lost_starts("texts", map(len, sequences), self.network.config.context)
        inner_layer = None if layer in (-1, layers) else int(layer) % (layers + 1)
        with self._computing():
            pooled = pooled_states(self.network, sequences, inner_layer, last=pooling == "last")
        empty = [len(ids) == 0 for ids in sequences]
        warn_of_short(empty)
        pooled[np.array(empty, bool)] = np.nan
        return pooled

    def predict(self, texts: Any, **columns: Any) -> list[dict[str, Any]]:
        """For each example, a fine-tuned model's `label`, and for classes the `probabilities` of them all.

        An example is a text, a pair of texts, a question and its choices, or a table's row, as in training.
        A model that answers gives each prompt's likeliest `answer`.
        """
        with self._computing():
            if answerer := self._answerer():
                return list(answerer.predictions(answerer.conversations(texts, columns)))
            return self._classifier().predict(texts, columns)

    def _classifier(self) -> Classifier:
        if self._answering:
            raise UserError(
                f"{self.folder} answers prompts, and has no labels. transformers opens its folder as it is."
            )
        if self._problem is None or self._head is None:
            raise UserError(f"{self.folder} has not been fine-tuned, so it has no labels to predict.")
        return Classifier(self.network, self._head, self.tokenizer, self._problem)

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a Hugging Face model folder. One that has a model's files is refused, without `overwrite`."""
        self._require_exact_weights()
        path = require_vacant(folder, overwrite)
        write_model(path, self.network, self.tokenizer, self._problem or self._answering, self._maths)

    def export(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a fine-tuned model for transformers' `pipeline("text-classification")`."""
        self._require_exact_weights()
        if edited := ", ".join(differing_ops(STANDARD, self._maths)):
            raise UserError(
                f"This model was trained with an edited {edited}, which transformers does not have."
            )
        problem = self._classifier().problem
        path = require_vacant(folder, overwrite)
        if path.resolve() == self.folder.resolve():
            raise UserError(f"npgpt cannot read an export, so it will not write one over {path}.")
        export_classifier(path, self.network, self.tokenizer, problem)

    def _require_exact_weights(self) -> None:
        if self._machine.precision == "int8":
            raise UserError(
                f"A model in int8 keeps only rounded weights, so it cannot be saved. Open {self.folder} "
                "without int8 to save or export it: any folder can be opened in int8."
            )


def warn_of_short(short: list[bool]) -> None:
    if any(short):
        first = short.index(True) + 1
        warn(f"{sum(short):,} of the texts are too short, and get NaN. The first is text {first:,}.")


def is_one_prompt(prompt: Any) -> bool:
    if isinstance(prompt, os.PathLike):
        return False
    return isinstance(prompt, str) or not isinstance(prompt, Iterable) or are_messages(prompt)


@listing(Machine)
def load(
    model: str | os.PathLike[str],
    *,
    architecture: Architecture | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Model:
    """Open a run folder, a Hugging Face folder or a Hugging Face name, of GPT-1 or GPT-2.

    A model that was trained with a class of your own needs it again, as `architecture`.
    """
    machine = Machine(**parse(Machine, settings))
    with quietly(quiet):
        return Model(ModelFolder(find_folder(model)), machine, architecture, quiet)


def load_tokenizer(folder: str | os.PathLike[str]) -> Tokenizer:
    """Open a model's tokenizer alone, or the vocabulary files of the original GPT-1 release."""
    return read_tokenizer(find_folder(folder, TOKENIZER_FILES))
