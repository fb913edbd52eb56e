from typing import Any

import click

from somrpm_cli import options
from somrpm_cli.console import show


@click.command("config")
@options.settings
def command(**shared: Any) -> None:
    """Print the resolved configuration as commented YAML, to edit.

    \b
    Example:
      somrpm config -c airborne > mine.yaml
    """
    from somrpm.config.text import render_config
    from somrpm_cli.job import Invocation

    show(render_config(Invocation(**shared).config()).rstrip())
