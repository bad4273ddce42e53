from .cli import cli

cli(prog_name="specgen")
