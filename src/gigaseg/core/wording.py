"""How scores read, in the terminal and on pages."""

SCORE_TITLES = ("IoU", "F1", "precision", "recall", "boundary IoU")


def in_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"
