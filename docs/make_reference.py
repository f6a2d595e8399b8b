"""Write docs/reference.md from the docstrings."""

import functools
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MODULES = ["", ".moves", ".models", ".lattices", ".observables", ".exact", ".ocean"]
# What only the planners and kernels call.
INTERNAL = {
    *("separated_pair", "is_hard", "extra_args", "shifts", "tail_terms", "flat"),
    *("is_pair_histogram", "counts_pair", "require_pair_energy"),
}


def signature(value: Any) -> str:
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Warning)):
        return ""
    parameters = inspect.signature(value).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(plain))


def section(title: str, body: str) -> str:
    return f"**{title}**\n\n```{'pycon' if title == 'Examples' else 'text'}\n{body.strip()}\n```"


def markdown(docstring: str) -> str:
    """Each NumPy-style section becomes a bold title and a block."""
    opening, *sections = re.split(r"\n(\w[\w ]*)\n-{3,}\n", docstring)
    return "\n\n".join([opening.strip(), *map(section, sections[::2], sections[1::2])])


def entries(name: str, value: Any, level: int) -> Iterator[str]:
    call = signature(value)
    yield f"{'#' * level} `{name}`" + (f"\n\n`{name}{call}`" if call else "")
    yield markdown(inspect.cleandoc(value.__doc__))
    for member, found in vars(value).items() if inspect.isclass(value) else ():
        kinds = (classmethod, property, functools.cached_property)
        if (
            not member.startswith("_")
            and member not in INTERNAL
            and (inspect.isfunction(found) or isinstance(found, kinds))
            and found.__doc__
        ):
            yield from entries(f"{name}.{member}", getattr(value, member), level + 1)


def reference() -> str:
    parts = ["# Reference", "Made from the docstrings by `python docs/make_reference.py`."]
    for suffix in MODULES:
        module = importlib.import_module(f"fastmh{suffix}")
        parts.append(f"## `{module.__name__}`")
        own = [
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", "") == module.__name__
        ]
        for name in getattr(module, "__all__", own):
            value = getattr(module, name)
            if not name.startswith("_") and name not in INTERNAL and callable(value) and value.__doc__:
                parts += entries(name, value, 3)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
