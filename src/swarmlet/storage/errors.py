"""Storage errors. Subprocesses import this module, so it must not import SQLAlchemy."""


class StorageError(Exception):
    """The database cannot be opened, for a reason that the operator can fix."""

    def __init__(self, message: str, *, code: str = "storage_failed") -> None:
        super().__init__(message)
        self.code = code


class DatabaseUnavailableError(Exception):
    """The database temporarily cannot run a transaction. The transaction changed nothing, and can be retried."""


class DatabaseUnreachableError(DatabaseUnavailableError):
    def __init__(self) -> None:
        super().__init__("The server cannot reach its database.")


class DiskFullError(DatabaseUnavailableError):
    def __init__(self) -> None:
        super().__init__("The database cannot write: its disk is full, or over its quota.")


class UnconfirmedWriteError(DatabaseUnavailableError):
    """Unlike after other `DatabaseUnavailableError`s, the transaction may have been committed."""

    def __init__(self) -> None:
        super().__init__("The database failed before this write could be confirmed.")
