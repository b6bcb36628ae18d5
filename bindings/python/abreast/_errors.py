"""What can go wrong, by ONNX Runtime's names where it has them."""


class Error(Exception):
    """Any of Abreast's errors."""


class InvalidArgument(Error, ValueError):
    """An input, a name or a setting is wrong."""


class InvalidGraph(Error):
    """The model is damaged, or uses what Abreast lacks."""


class NoSuchFile(Error, FileNotFoundError):
    """The model, or one of its data files, is not there."""


class NoDevice(Error):
    """A device that was named is not there. The message says what to install."""


class Fail(Error, RuntimeError):
    """A device or the host failed to carry out a sound request."""
