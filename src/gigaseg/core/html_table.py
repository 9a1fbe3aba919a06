"""How a result shows as a table in a notebook."""

from collections.abc import Iterable
from html import escape


def html_table(titles: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    def line(cells: Iterable[object], tag: str = "td") -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    # Jupyter would typeset a name with two dollar signs.
    body = f"<thead>{line(titles, 'th')}</thead><tbody>{''.join(map(line, rows))}</tbody>"
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'
