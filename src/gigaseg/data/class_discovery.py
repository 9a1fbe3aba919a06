"""Finding the classes in the masks, when there is no classes file."""

from collections import Counter
from collections.abc import Sequence

from gigaseg.core.classes import IGNORE, MOST_CLASSES, ClassTable, LabelClass, display_color
from gigaseg.core.errors import GigasegError, PastLimit, Problems, some_of
from gigaseg.core.reporter import Reporter
from gigaseg.data.masks import MaskFile
from gigaseg.data.snapping import FEWEST_BLENDS, looks_blurred

_WAY_OUT = "List the classes in a CSV file of name,value or name,color, and pass --classes."


def discover_classes(masks: Sequence[MaskFile], reporter: Reporter) -> ClassTable:
    """Go by value where every mask has values and all palettes agree, and else by colour."""
    values: set[int | None] = set()
    colors: set[int | None] = set()
    palette: set[tuple[int, int | None]] = set()
    problems = Problems()
    for done, mask in enumerate(masks, start=1):
        codes: Counter[int] = Counter()
        with problems.caught():
            codes = _codes_of(mask)
        values |= {mask.value_of(code) for code in codes}
        colors |= {mask.color_of(code) for code in codes}
        if mask.file.palette is not None and not mask.one_bit:
            palette |= {(code, mask.color_of(code)) for code in codes}
        if max(len(values - {255}), len(colors) - 1) > MOST_CLASSES:
            raise PastLimit(
                f"{mask.path} brings the masks to over {MOST_CLASSES} different values, the most "
                "classes that gigaseg takes. Is it a mask, saved without smoothing?"
            )
        reporter.progress("Finding classes", done / len(masks))
    problems.raise_any()

    palettes_agree = len(dict(palette)) == len(palette)
    by_value = palettes_agree and None not in values
    codes_found = values if by_value else colors
    if None in codes_found:
        raise GigasegError(f"Some masks hold colours and others plain values. {_WAY_OUT}")
    found = sorted(code for code in codes_found if code is not None)
    if not 2 <= len(found) <= MOST_CLASSES + by_value:
        raise GigasegError(
            f"The masks, such as {masks[0].path}, hold {len(found)} value(s) besides nodata; "
            f"expected 2 to {MOST_CLASSES} classes. If nodata is a class, say so. {_WAY_OUT}"
        )
    for mask in masks:
        code = mask.nodata_code
        if (
            len(found) == 2
            and code is not None
            and (mask.value_of if by_value else mask.color_of)(code) in found
        ):
            raise GigasegError(
                f"{mask.path} declares {mask.file.nodata:g} as nodata, and other masks use it as "
                f"one of two classes. If it is a class, say so. {_WAY_OUT}"
            )
    table = _of_values(found, dict(palette), reporter) if by_value else _of_colors(found)
    reporter.note(f"Found {len(table)} classes in the masks: {some_of(table.names, 20)}.")
    return table


def _codes_of(mask: MaskFile) -> Counter[int]:
    if mask.is_lossy:
        raise GigasegError(f"{mask.path} is a JPEG, which blurs labels. {_WAY_OUT}")
    codes = mask.histogram(most=MOST_CLASSES + 1)
    is_picture = mask.file.dtype == "uint8" and mask.file.palette is None
    might_be_blurred = (
        is_picture and len(codes) >= 2 + FEWEST_BLENDS and max(codes.keys() - {255}) > 64
    )
    if might_be_blurred and any(looks_blurred(mask.codes(tile)[0]) for tile in mask.tiles()):
        raise GigasegError(
            f"{mask.path} has smoothed edges, which blur labels into other values. {_WAY_OUT}"
        )
    return codes


def _of_values(found: list[int], palette: dict[int, int | None], reporter: Reporter) -> ClassTable:
    # After small ids, 255 means "ignore". In 0, 255 or in 0, 128, 255 it is a class.
    ignored = {255: IGNORE} if len(found) > 2 and found[-1] == 255 and _are_ids(found[:-1]) else {}
    if ignored:
        reporter.note("The value 255 is ignored. If it is a class, list it with --classes.")
    kept = [value for value in found if value not in ignored]
    classes = []
    for index, value in enumerate(kept):
        color = palette.get(value)
        color = display_color(index) if color is None else color
        classes.append(LabelClass(name=str(value), value=value, color=color))
    indices = {value: index for index, value in enumerate(kept)}
    return ClassTable(classes=tuple(classes), values=indices | ignored)


def _are_ids(values: list[int]) -> bool:
    """Grey levels that are spread out for the eye reach half way to white, in big steps."""
    return values[-1] < 127 or values[-1] < 2 * len(values)


def _of_colors(found: list[int]) -> ClassTable:
    classes = (LabelClass(name=f"#{c:06X}", value=i, color=c) for i, c in enumerate(found))
    return ClassTable(classes=tuple(classes), colors={c: i for i, c in enumerate(found)})
