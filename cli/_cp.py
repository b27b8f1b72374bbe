"""``tfvfs cp``."""

import click

from tfvfs.cli._copy_plan import plan_copy
from tfvfs.cli._failures import Failures
from tfvfs.cli._operands import NAME
from tfvfs.cli._parallel import for_each
from tfvfs.plugins import Env


@click.command()
@click.argument("sources", nargs=-1, required=True, type=NAME, metavar="SOURCE...")
@click.argument("target", type=NAME)
@click.option("-r", "-R", "--recursive", is_flag=True, help="Copy directories and their content.")
@click.pass_obj
def cp(env: Env, sources: tuple[str, ...], target: str, recursive: bool) -> None:
    """Copy files between any two schemes, each all or nothing.

    If TARGET is a directory, the sources go into it. "SOURCE/." stands for what is in SOURCE.
    """
    plan = plan_copy(env, sources, target, recursive)
    with Failures() as failures:
        for refusal in plan.refusals:
            failures.report(refusal)
        for_each(env, env.recursively_create_dir, plan.directories, failures, "folder")
        for_each(env, lambda copy: env.copy_file(copy.source, copy.target), plan.copies, failures)
