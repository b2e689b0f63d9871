"""The exception that is shown to users without a traceback."""


class InputError(Exception):
    """Invalid input or settings. The message names the file or option, the cause and the remedy."""
