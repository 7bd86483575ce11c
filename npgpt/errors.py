"""The errors that npgpt raises on purpose."""


class UserError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


class DownloadError(UserError):
    """A model or a data set could not be fetched."""


class Stopped(KeyboardInterrupt):
    """A signal asked a run to end, and it has saved a checkpoint."""

    def __init__(self, signal: int) -> None:
        self.status = 128 + signal  # the exit status, by the shell's convention


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
