"""mcm completion

As with kubectl, a script hands the typed words to the hidden command `mcm __complete`, so it never goes out
of date. Typer's own scripts know neither `--flag=value` nor flags before the command.
"""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Annotated, Any

import typer

from mcm.cli.commands import COMMANDS
from mcm.cli.help import list_choices
from mcm.cli.root import LEADING_FLAGS, RootCommand, find_command

_BASH = r"""_mcm() {
    local line=${COMP_LINE:0:COMP_POINT} words word
    read -ra words <<< "$line"
    [[ $line == *' ' ]] && words+=('')
    COMPREPLY=()
    while IFS=$'\t' read -r word _; do
        # bash replaces only what follows an equals sign
        [[ $COMP_WORDBREAKS == *=* ]] && word=${word#*=}
        COMPREPLY+=("$word")
    done < <(mcm __complete "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _mcm mcm
"""
_ZSH = r"""#compdef mcm
_mcm() {
    local -a found
    found=(${(f)"$(mcm __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then
        found=("${(@)found/$'\t'/:}")
        _describe mcm found
    else
        compset -P '-*='
        _files
    fi
}
compdef _mcm mcm
if [[ $funcstack[1] == _mcm ]]; then _mcm; fi
"""
_FISH = r"""function __mcm_complete
    set -l current (commandline -ct)
    set -l words (commandline -opc)
    set -l found (mcm __complete $words[2..] "$current" 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path "$current"
    end
end
complete -c mcm -f -a '(__mcm_complete)'
"""

_Candidate = tuple[str, str]
"""A word and its description."""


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
    print({Shell.BASH: _BASH, Shell.ZSH: _ZSH, Shell.FISH: _FISH}[shell], end="")


def print_candidates(root: RootCommand, ctx: Any, words: Sequence[str]) -> None:
    """Print what the last word could become. With no output, the shell offers files."""
    *before, current = words or [""]
    for word, description in _find_candidates(root, ctx, before, current):
        if word.startswith(current):
            print(f"{word}\t{description}".rstrip())


def _find_candidates(root: RootCommand, ctx: Any, before: list[str], current: str) -> Iterable[_Candidate]:
    index, previous = find_command(before), before[-1] if before else ""
    if index is None or before[index:] == ["help"]:
        if current.startswith("-"):
            return [(flag, "") for flag in (*LEADING_FLAGS, "--all-namespaces", "--help", "--version")]
        return [] if previous in LEADING_FLAGS else [(each.name, each.summary) for each in COMMANDS]
    if not (command := root.get_command(ctx, before[index])):
        return []

    def values(param: Any, typed: str, prefix: str = "") -> list[_Candidate]:
        found = list_choices(param) or [each.value for each in param.shell_complete(ctx, typed)]
        return [(prefix + each, "") for each in found]

    options = command.options
    flag, equals, value = current.partition("=")
    if equals and flag in options:
        if options[flag].is_flag:
            return [(f"{flag}=true", ""), (f"{flag}=false", "")]
        return values(options[flag], value, f"{flag}=")
    if current.startswith("-"):
        flags = [(name, each.help or "") for name, each in options.items() if not each.hidden]
        return [*flags, ("--help", "Show the flags and examples.")]
    if previous in options and not options[previous].is_flag:
        return values(options[previous], current)
    arguments = (each for each in command.params if each not in options.values())
    return [candidate for each in arguments for candidate in values(each, current)]
