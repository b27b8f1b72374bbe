"""``tfvfs run``: a model's answers for inputs in ``.npy`` files."""

import io
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from tfvfs._system import given, under
from tfvfs.cli._cluster import cluster_options
from tfvfs.cli._output import columns, shape_text
from tfvfs.plugins import Env
from tfvfs.status import InvalidArgumentError

# NumPy and the runtime are imported late, so that --help does not wait for them.
if TYPE_CHECKING:
    from numpy.typing import NDArray


@click.command()
@click.argument("uri")
@click.option("--signature", metavar="NAME", help="By default serving_default, or the only one.")
@click.option("--input", "inputs", multiple=True, metavar="NAME=FILE.npy", help="Feed an input.")
@click.option("--fetch", multiple=True, metavar="TENSOR", help="Run this, and not a signature.")
@click.option("--output", metavar="DIR", help="Write each output there, as NAME.npy.")
@click.option("--tags", metavar="TAG,...", help="Choose among a SavedModel's graphs.")
@click.option("--allow", multiple=True, metavar="DIR", help="Let the model use the files there.")
@click.option(
    "--records", multiple=True, metavar="GLOB", help="Run on every record of these files."
)
@click.option(
    "--feed", type=click.Choice(["records", "features"]), help="What a string input gets."
)
@click.option("--shards", type=click.IntRange(1), help="Cut the records into about this many.")
@click.option("--batch-size", type=click.IntRange(1), help="Records in one call; 128 by default.")
@cluster_options
@click.pass_obj
def run(
    env: Env,
    uri: str,
    signature: str | None,
    inputs: tuple[str, ...],
    fetch: tuple[str, ...],
    output: str | None,
    tags: str | None,
    allow: tuple[str, ...],
    records: tuple[str, ...],
    feed: str | None,
    shards: int | None,
    batch_size: int | None,
    scheduler: str | None,
    workers: int | None,
) -> None:
    """Run a model on NumPy, without TensorFlow.

    URI is a SavedModel, a GraphDef or a .meta file. Inputs are named by the signature's keys, or
    with --fetch by their tensors. Without --output, the values are printed.

    With --records it writes one .npz file for each shard. A second run finishes what is missing.
    """
    from tfvfs.runtime import load
    from tfvfs.runtime._internal import BatchJob, choose_signature, evaluate

    if fetch and signature is not None:
        raise click.UsageError("Pass --signature or --fetch, not both.")
    if not records and (feed, shards, batch_size, scheduler, workers) != (None,) * 5:
        raise click.UsageError("The options for shards, batches and workers need --records.")
    if records and (inputs or fetch or output is None):
        raise click.UsageError("--records needs --output, and takes no --input or --fetch.")
    feeds = read_feeds(inputs, env)
    session = load(uri, tags=None if tags is None else tags.split(","), allow=allow, env=env)
    if records and output is not None:
        from tfvfs.cli._commands.batch import run_batch

        signature, batch_size = choose_signature(session, signature), batch_size or 128
        job = BatchJob(env, session, signature, records, output, feed, shards, batch_size)
        run_batch(env, job, scheduler, workers)
        return
    outputs = evaluate(session, signature, fetch, feeds)
    if output is None:
        for name, array in outputs.items():
            click.echo(f"{name!a} {_type(array)} {shape_text(array.shape)}\n{array}")
        return
    written = write_outputs(outputs, output, env)
    rows = [[n, _type(a), shape_text(a.shape), written[n]] for n, a in outputs.items()]
    click.echo("\n".join(columns(rows, "<<<<")))


def read_feeds(inputs: Iterable[str], env: Env) -> "dict[str, NDArray[Any]]":
    """The array of each ``NAME=URI``."""
    import numpy as np

    feeds = {}
    for setting in inputs:
        name, _, uri = setting.partition("=")
        if not (name and uri) or name in feeds:
            raise click.UsageError(
                f"--input takes NAME=FILE.npy, once for a name; got {setting!r}."
            )
        data = io.BytesIO(env.read_bytes(uri))
        try:
            feeds[name] = np.lib.format.read_array(data, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise InvalidArgumentError(
                f"{uri} is not a .npy file of numbers or fixed-width strings: {error}", filename=uri
            ) from None
    return feeds


def write_outputs(outputs: "Mapping[str, NDArray[Any]]", folder: str, env: Env) -> dict[str, str]:
    """Write ``NAME.npy`` for each, and give their URIs. A name's ``/`` or ``:`` is %-escaped."""
    import numpy as np

    from tfvfs.runtime._internal import storable

    arrays = {name: storable(name, array) for name, array in outputs.items()}
    env.recursively_create_dir(given(folder))
    written = {name: under(folder, quote(name, safe="") + ".npy") for name in arrays}
    for name, array in arrays.items():
        with env.open(written[name], "wb") as file:
            np.lib.format.write_array(file, array, allow_pickle=False)
    return written


def _type(array: "NDArray[Any]") -> str:
    return "string" if array.dtype.hasobject else array.dtype.name
