"""A rectangle of pixels."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Window:
    row: int
    column: int
    height: int
    width: int

    @property
    def bottom(self) -> int:
        return self.row + self.height

    @property
    def right(self) -> int:
        return self.column + self.width

    @property
    def area(self) -> int:
        return self.height * self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.row, self.bottom), slice(self.column, self.right)

    def relative_to(self, outer: Window) -> Window:
        return Window(self.row - outer.row, self.column - outer.column, self.height, self.width)

    def grown(self, margin: int) -> Window:
        both = 2 * margin
        return Window(
            self.row - margin, self.column - margin, self.height + both, self.width + both
        )

    def clipped_to(self, outer: Window) -> Window:
        row, column = max(self.row, outer.row), max(self.column, outer.column)
        bottom, right = min(self.bottom, outer.bottom), min(self.right, outer.right)
        return Window(row, column, max(bottom - row, 0), max(right - column, 0))

    def moved(self, down: int, across: int) -> Window:
        return Window(self.row + down, self.column + across, self.height, self.width)

    def reduced(self, factor: int) -> Window:
        """Return the cells of `factor` pixels a side that this touches."""
        row, column = self.row // factor, self.column // factor
        bottom, right = -(-self.bottom // factor), -(-self.right // factor)
        return Window(row, column, bottom - row, right - column)

    def enlarged(self, factor: int) -> Window:
        return Window(*(n * factor for n in (self.row, self.column, self.height, self.width)))

    def without(self, hole: Window) -> list[Window]:
        """Cover the rest of this window once, with up to four."""
        hole = hole.clipped_to(self)
        if not hole.area:
            return [self]
        parts = (
            Window(self.row, self.column, hole.row - self.row, self.width),
            Window(hole.row, self.column, hole.height, hole.column - self.column),
            Window(hole.row, hole.right, hole.height, self.right - hole.right),
            Window(hole.bottom, self.column, self.bottom - hole.bottom, self.width),
        )
        return [part for part in parts if part.area]

    def mirrored(self, width: int) -> Window:
        """Return where this lies once an image of `width` is flipped from left to right."""
        return Window(self.row, width - self.right, self.height, self.width)

    def around(self, row: int, column: int, height: int, width: int) -> Window:
        """Return the window inside this one that is nearest to a point, cut down if it must be."""
        height, width = min(height, self.height), min(width, self.width)
        top = min(max(row - height // 2, self.row), self.bottom - height)
        left = min(max(column - width // 2, self.column), self.right - width)
        return Window(top, left, height, width)

    def middle(self, side: int) -> Window:
        return self.around(self.row + self.height // 2, self.column + self.width // 2, side, side)

    def tiles(self, height: int, width: int) -> Iterator[Window]:
        """Cover this window once, row by row."""
        for row in range(self.row, self.bottom, height):
            for column in range(self.column, self.right, width):
                yield Window(row, column, height, width).clipped_to(self)
