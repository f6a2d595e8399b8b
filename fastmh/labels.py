"""The labels on pandas and xarray objects, read without importing either library."""

from collections.abc import Sequence
from typing import Any


def axis_labels(value: Any) -> list[list[Any] | None]:
    """The labels along each axis, or None where there are none. Plain arrays give an empty list."""
    if hasattr(value, "iloc"):
        return [axis.tolist() for axis in value.axes]
    if hasattr(value, "indexes") and hasattr(value, "ndim"):
        return [value.indexes[dim].tolist() if dim in value.indexes else None for dim in value.dims]
    return []


def says_nothing(labels: Sequence[Any] | None) -> bool:
    """Whether an axis has no labels, or only the 0, 1, 2, ... that pandas gives by default."""
    return labels is None or list(labels) == list(range(len(labels)))


def same_labels(found: Sequence[Any] | None, wanted: Sequence[Any] | None) -> bool:
    """Whether they are the same but for their order, with none repeated."""
    if found is None or wanted is None or len(found) != len(wanted):
        return False
    return len(distinct := set(found)) == len(found) and distinct == set(wanted)


def taken(value: Any, axis: int, places: Any) -> Any:
    """Part of a labelled object, chosen by position."""
    index = (*[slice(None)] * axis, places) if axis else places
    return (value.iloc if hasattr(value, "iloc") else value)[index]


def label_order(
    name: str, found: Sequence[Any] | None, wanted: Sequence[Any] | None, strict: bool = True
) -> list[int] | slice:
    """The index that puts entries with the labels `found` in the order of `wanted`.

    Labels that do not match are refused, if `strict`. They are ignored if either side has none to speak of:
    the order is then all that there is to go by.
    """
    if found is None or wanted is None or (len(found) == len(wanted) and list(found) == list(wanted)):
        return slice(None)
    if same_labels(found, wanted):
        place = {label: at for at, label in enumerate(found)}
        return [place[label] for label in wanted]
    if strict and not (isinstance(wanted, range) or says_nothing(wanted) or says_nothing(found)):
        raise ValueError(
            f"{name} has the labels {found!r:.80}, but needs each of {wanted!r:.80} once; "
            "relabel it, or give a plain array in that order"
        )
    return slice(None)


def require_clear_order(name: str, value: Any) -> None:
    """Refuse a column of a sorted or shuffled table: its old row numbers look just like indices."""
    if not hasattr(value, "iloc") or value.index.name is not None:
        return
    headings, rows = value.columns if value.ndim == 2 else [value.name], value.index.tolist()
    # These two headings come from `value_counts`, whose labels are the values that it counted.
    in_table = any(isinstance(each, str) and each not in ("count", "proportion") for each in headings)
    if in_table and not says_nothing(rows) and same_labels(rows, range(len(rows))):
        raise ValueError(
            f"{name} has the labels {rows!r:.60}, which may be indices, or only the row numbers from before "
            "a table was sorted; add .sort_index() to go by them, or .to_numpy() to keep this order"
        )


def by_label(name: str, value: Any, *wanted: Sequence[Any] | None, strict: bool = True) -> Any:
    """`value` with its first axes in the order of the `wanted` labels. A plain array is left as it is."""
    for axis, (found, labels) in enumerate(zip(axis_labels(value), wanted, strict=False)):
        if isinstance(order := label_order(name, found, labels, strict), list):
            if axis == 0:
                require_clear_order(name, value)
            value = taken(value, axis, order)
    return value


def dims_first(value: Any, *names: str) -> Any:
    """An xarray object with those of these dimensions that it has in front. Anything else is unchanged."""
    if not (hasattr(value, "indexes") and hasattr(value, "ndim")):
        return value
    return value.transpose(*(name for name in names if name in value.dims), ...)


def labelled_items(value: Any) -> list[tuple[Any, Any]] | None:
    """The labels and values of a Series, or of its equal in xarray. None for anything else."""
    axes = axis_labels(value)
    if len(axes) != 1 or axes[0] is None:
        return None
    return list(zip(axes[0], value.to_numpy().tolist(), strict=True))
