"""The `terzetto` command."""

import click

from . import fleet, running, stored
from .demo import demo


@click.group(commands=[demo, running.run, running.resume, *stored.COMMANDS, *fleet.COMMANDS])
@click.version_option(package_name="terzetto")
def main() -> None:
    """Run agents, watch them, and answer what they wait for."""
