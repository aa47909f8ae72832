"""The command that compiles ahead of time."""

import click


@click.command()
@click.argument("stages", nargs=-1, metavar="[STAGE]...")
def warmup(stages: tuple[str, ...]) -> None:
    """Compile whatever the install has not brought, so that later processes start at once.

    The stages are training, prediction and explanation; by default, all three.
    """
    from hornbeam.warmup.running import warm_up  # late: it imports SciPy

    warm_up(stages)
