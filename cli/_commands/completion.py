"""``tfvfs completion``."""

import click

# Bash cuts words at ":" and "=", so this takes the words from the line itself.
_BASH = r"""_tfvfs() {
    local line=${COMP_LINE:0:COMP_POINT} words kind value
    read -a words <<<"$line"
    [[ $line == *[^\\]' ' ]] && words+=('')
    local word=${words[-1]} shown
    read shown <<<"${COMP_WORDS[COMP_CWORD]#[:=]}"
    COMPREPLY=()
    while IFS=, read -r kind value; do
        if [[ $kind == plain ]]; then
            printf -v value %q "${value:${#word}-${#shown}}"
            COMPREPLY+=("$value")
            [[ $value != */ ]] || compopt -o nospace 2>/dev/null
        else
            compopt -o default 2>/dev/null
        fi
    done < <(COMP_WORDS=$(printf '%q ' "${words[@]}") COMP_CWORD=$((${#words[@]} - 1)) \
        _TFVFS_COMPLETE=bash_complete "$1")
}
complete -F _tfvfs tfvfs"""


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and URIs in a shell.

    For bash or zsh, put eval "$(tfvfs completion bash)" in its start-up file.
    """
    from click.shell_completion import get_completion_class

    kind = get_completion_class(shell)
    assert kind is not None
    script = kind(context.find_root().command, {}, "tfvfs", "_TFVFS_COMPLETE")
    click.echo(_BASH if shell == "bash" else script.source())
