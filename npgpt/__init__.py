"""GPT-1 in NumPy and CuPy, with hand-written backward passes.

The names in `__all__` are the public interface. The modules are there to be read, and may change.
"""

from typing import TYPE_CHECKING, Any

from npgpt.errors import UserError

if TYPE_CHECKING:
    from npgpt.api import Model, check_gradients, finetune, load, load_tokenizer, pretrain

__all__ = ["Model", "UserError", "check_gradients", "finetune", "load", "load_tokenizer", "pretrain"]


def __getattr__(name: str) -> Any:
    """Import the API at its first use, so that `npgpt --help` does not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'npgpt' has no attribute {name!r}")
    from npgpt import api

    return getattr(api, name)
