"""mcm completion"""

from enum import StrEnum
from typing import Annotated

import typer
from typer.completion import get_completion_script  # type: ignore[attr-defined]


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def completion(shell: Annotated[Shell, typer.Argument(metavar="SHELL", help="bash, zsh or fish.")]) -> None:
    """Print the script that completes commands, flags and their values in a shell.

    \b
    Examples:
      source <(mcm completion bash)       # in ~/.bashrc
      source <(mcm completion zsh)        # in ~/.zshrc, after compinit
      mcm completion fish > ~/.config/fish/completions/mcm.fish
    """
    print(get_completion_script(prog_name="mcm", complete_var="_MCM_COMPLETE", shell=shell))
