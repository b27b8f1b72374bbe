"""``tfvfs cp``."""

import click

from tfvfs.cli._cluster import cluster, cluster_options, portable, spread
from tfvfs.cli._copy_plan import plan_copy
from tfvfs.cli._failures import Failures
from tfvfs.cli._operands import NAME
from tfvfs.cli._parallel import for_each
from tfvfs.plugins import Env


@click.command()
@click.argument("sources", nargs=-1, required=True, type=NAME, metavar="SOURCE...")
@click.argument("target", type=NAME)
@click.option("-r", "-R", "--recursive", is_flag=True, help="Copy directories and their content.")
@cluster_options
@click.pass_obj
def cp(
    env: Env,
    sources: tuple[str, ...],
    target: str,
    recursive: bool,
    scheduler: str | None,
    workers: int | None,
) -> None:
    """Copy files between any two schemes, each all or nothing.

    If TARGET is a directory, the sources go into it. "SOURCE/." stands for what is in SOURCE.
    """
    plan = plan_copy(env, sources, target, recursive)
    with Failures() as failures:
        for refusal in plan.refusals:
            failures.report(refusal)
        for_each(env, env.recursively_create_dir, plan.directories, failures, "folder")
        if scheduler is None and not workers:
            for_each(env, lambda one: env.copy_file(one.source, one.target), plan.copies, failures)
            return
        pairs = [(portable(one.source), portable(one.target)) for one in plan.copies]
        with cluster(scheduler, workers) as client:
            spread(env, client, env.copy_file, pairs, failures, "file")
