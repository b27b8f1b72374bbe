"""``tfvfs export``."""

from collections import defaultdict

import click

from tfvfs.cli._failures import say
from tfvfs.cli._operands import NAME
from tfvfs.cli._progress import Progress
from tfvfs.cli._terminal import counted
from tfvfs.plugins import Env
from tfvfs.status import InvalidArgumentError

_MAX_NAMED = 3


@click.command()
@click.argument("uri")
@click.argument("target", type=NAME)
@click.option("--skip-unsupported", is_flag=True, help="Leave out what the format cannot hold.")
@click.pass_obj
def export(env: Env, uri: str, target: str, skip_unsupported: bool) -> None:
    """Write a checkpoint's tensors to a .npz or .safetensors file.

    URI is a checkpoint or a SavedModel. TARGET appears whole, or not at all.
    """
    from tfvfs.cli._npz import Npz
    from tfvfs.cli._safetensors import Safetensors
    from tfvfs.formats import load_checkpoint

    suffix = "." + target.lower().rpartition(".")[2]
    if not target.lower().endswith((".npz", ".safetensors")):
        raise click.UsageError("TARGET must end in .npz or .safetensors.")
    checkpoint = load_checkpoint(uri, env=env)
    layout = Npz(checkpoint) if suffix == ".npz" else Safetensors(checkpoint)
    objections = {name: cause for name in checkpoint if (cause := layout.objection(name))}
    if objections and not skip_unsupported:
        named = [f"{name!r} ({cause})" for name, cause in list(objections.items())[:_MAX_NAMED]]
        more = f" and {len(objections) - len(named):,} more" * (len(objections) > len(named))
        raise InvalidArgumentError(
            f"{suffix} cannot hold {', '.join(named)}{more}; --skip-unsupported exports the rest"
        )
    names = [name for name in checkpoint if name not in objections]
    with env.open(target, "wb") as file, Progress(env, len(names), "tensor") as progress:
        layout.write(file, names, progress.advance)

    for name, cause in objections.items():
        say(f"left out {name!r}: {cause}")
    converted = defaultdict(list)
    for name in names:
        old = checkpoint._index.entry(name).dtype
        if old != "string" and (new := layout.dtype(name).name) != old:
            converted[old, new].append(name)
    for (old, new), some in converted.items():
        say(
            f"{suffix} has no {old}: wrote {counted(len(some), 'tensor')} as {new}, value for value"
        )
