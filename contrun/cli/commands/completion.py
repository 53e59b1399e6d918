import os

import click

_SHELLS = ("bash", "zsh", "fish")


@click.command()
@click.argument("shell", required=False, type=click.Choice(_SHELLS))
@click.pass_context
def command(context: click.Context, shell: str | None) -> None:
    """Print a script that completes commands and run names.

    The shell defaults to the one in $SHELL. Add the line for yours to its start-up file.

    \b
    Examples:
      eval "$(contrun completion bash)"
      eval "$(contrun completion zsh)"
      contrun completion fish | source
    """
    from click.shell_completion import get_completion_class

    shell = shell or os.path.basename(os.environ.get("SHELL", ""))
    completer = get_completion_class(shell) if shell in _SHELLS else None
    if completer is None:
        raise click.UsageError(f"name your shell: {', '.join(_SHELLS)}")
    if shell == "zsh":  # its completion system is off until something loads it
        click.echo("(( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }")
    click.echo(completer(context.find_root().command, {}, "contrun", "_CONTRUN_COMPLETE").source())
