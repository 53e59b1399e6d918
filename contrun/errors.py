"""Errors meant for the user: each says what is wrong and, where one is known, how to fix it."""


class ContrunError(Exception):
    """A refusal. The command line prints it without a traceback and exits with `exit_code`."""

    exit_code = 1

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.message}\n  fix: {self.fix}" if self.fix else self.message


class UsageError(ContrunError):
    """A bad spec, flag or argument."""

    exit_code = 2


class NoAnswer(ContrunError):
    """Docker, NVML or a file system missed its deadline. The outcome is unknown, not failed."""
