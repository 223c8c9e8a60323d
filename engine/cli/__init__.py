"""The `terzetto` command."""

import click

from .demo import demo


@click.group(commands=[demo])
@click.version_option(package_name="terzetto")
def main() -> None:
    """Run agents, watch them, and answer what they wait for."""
