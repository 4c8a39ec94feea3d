"""The exceptions that a rejected call raises. Scripts import them from `swarm_sdk`."""

import re


class SwarmError(RuntimeError):
    """The server rejected a call. The message starts with `code`."""

    @property
    def code(self) -> str:
        return str(self).partition(":")[0]


class NotFoundError(SwarmError):
    pass


class InvalidArgumentsError(SwarmError):
    pass


class ForbiddenError(SwarmError):
    pass


class ConflictError(SwarmError):
    pass


class StepFailedError(SwarmError):
    pass


class FileError(SwarmError):
    pass


class HttpError(SwarmError):
    @property
    def status(self) -> int:
        return int(self.code.removeprefix("http_"))


# A journal stores only the message, so the class must follow from the code.
_CLASS_BY_CODE_PATTERN = {
    r"not_found|unknown_\w+": NotFoundError,
    r"invalid_(?!json)\w+": InvalidArgumentsError,
    r"forbidden|unauthorized": ForbiddenError,
    r"(\w+_)?conflict|\w+_taken|wrong_state|already_finished": ConflictError,
    r"step_failed": StepFailedError,
    r"E[A-Z2]+": FileError,
    r"http_\d+": HttpError,
}
ERROR_CLASSES = (SwarmError, *_CLASS_BY_CODE_PATTERN.values())


def create_error(message: str) -> SwarmError:
    """Return the exception for `message`, which starts with an error code and a colon."""
    code = message.partition(":")[0]
    for pattern, error_class in _CLASS_BY_CODE_PATTERN.items():
        if re.fullmatch(pattern, code):
            return error_class(message)
    return SwarmError(message)
