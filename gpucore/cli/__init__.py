"""The command line: one thin module for each command."""

import click

from gpucore.version import __version__


@click.group()
@click.version_option(__version__, prog_name="gpucore")
def main() -> None:
    """Tell why an AMD ROCm process hung or died, from its core dump alone."""
