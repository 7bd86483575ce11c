"""The errors that npgpt raises on purpose."""


class UserError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


class DownloadError(UserError):
    """A model or a data set could not be fetched."""
