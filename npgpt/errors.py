"""The one error that npgpt raises on purpose."""


class UserError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""
