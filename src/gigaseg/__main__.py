"""python -m gigaseg"""

from gigaseg.cli.commands import app

app(prog_name="gigaseg")
