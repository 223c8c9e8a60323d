"""The `terzetto` command."""

import click

from . import running, stored
from .demo import demo


@click.group(commands=[demo, running.run, running.resume, *stored.COMMANDS])
@click.version_option(package_name="terzetto")
def main() -> None:
    """Run agents, watch them, and answer what they wait for."""
