"""Adding up what the parts of a block have found, in an order that does not depend on the threads."""

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.backend.threads import Team
from fastmh.core.accept import Acceptance, count
from fastmh.core.chains import total
from fastmh.core.fields import Fields
from fastmh.core.partition import in_parts
from fastmh.simd import convert, load, splat, store, width

# The rows that one thread of a GPU adds up, and the most that are added up without threads.
ADDED, MOST_ROWS = 64, 256


class SumArgs(Args):
    many: Array  # (row, column), with whole vectors in a row
    few: Array


@kernel
def _add_rows(args: SumArgs, part: int) -> None:
    """Set one row of `few` to the sum of its share of `many`, and clear those."""
    (rows, columns), parts = args.many.shape, args.few.shape[0]
    for column in range(0, columns, width()):
        added = zero = convert(splat(0), args.few.dtype.type)
        for at in range(part * columns + column, rows * columns, parts * columns):
            added += load(args.many, at)
            store(args.many, at, zero)
        store(args.few, part * columns + column, added)


def in_few_rows(fields: Fields, rows: Blocked) -> tuple[list[Routine], Blocked]:
    """Routines that add the rows of many parts into a few rows; and those rows."""
    if rows.shape[1] <= MOST_ROWS:
        return [], rows
    few = fields.scratch((rows.shape[1] // ADDED, *rows.shape[2:]), rows.dtype)
    many, fewer = (each.reshape(*each.shape[:2], -1) for each in (rows, few))
    add = in_parts(fields, Team(), _add_rows(SumArgs(many=many, few=fewer)), few.shape[1], once=True)
    further, fewest = in_few_rows(fields, few)
    return [add, *further], fewest


class CountArgs(Args):
    acceptance: Acceptance
    accepted: Array  # (part, lane): each part counts by itself, since parts run on different threads
    size: int


@kernel
def _count(args: CountArgs, steps: int) -> None:
    """Add up what the parts have accepted, and clear their counts."""
    accepted = none = convert(splat(0), args.accepted.dtype.type)
    for row in range(0, args.accepted.size, width()):
        accepted += load(args.accepted, row)
        store(args.accepted, row, none)
    count(args.acceptance, total(accepted, args.acceptance.wide), steps * args.size)


def counting(fields: Fields, acceptance: Acceptance, accepted: Blocked, size: int) -> list[Routine]:
    """Routines to follow n sweeps of `size` attempts, whose parts have each added to a row of `accepted`."""
    adding, few = in_few_rows(fields, accepted)
    return [*adding, _count(CountArgs(acceptance=acceptance, accepted=few, size=size))]
