"""Filling in the HTML templates. Every value is escaped, so users' text stays text."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from gigaseg.core.wording import in_percent
from gigaseg.report.colors import data_url


def page(template: str, **values: object) -> str:
    text = _environment().get_template(template).render(values)
    # A file's name may hold bytes that are no text.
    return text.encode(errors="replace").decode()


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("gigaseg.report"), autoescape=True, undefined=StrictUndefined,
        trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    environment.filters |= {"percent": in_percent, "url": data_url, "color": "#{:06x}".format}
    return environment
