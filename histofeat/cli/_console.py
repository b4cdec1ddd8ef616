"""Status messages. They go to standard error, so that standard output has only results."""

import typer


def log_status(message: str) -> None:
    """Print `message` to standard error."""
    typer.echo(message, err=True)
