"""Why a function was not recorded or compiled: the construct at fault, its line, and what to do about it."""

import linecache
import re
import traceback
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from fastmh.compiler.capture import PURE, Capture
from fastmh.compiler.graph import NotRecordable, TooLarge

REWRITE = (
    "Write that line with arrays, numbers and plain loops, and it will usually run a hundred times faster."
)
REPLACE = (
    "If you can, write out what it computes with NumPy and math, or tabulate it beforehand and use np.interp."
)
SILENCE = "Take the printing or formatting out; `observables=` records values along the way."


@dataclass(frozen=True)
class Reason:
    """`what` follows "because". If it is `final`, numba cannot do better than the recorder."""

    what: str
    remedy: str = REWRITE
    place: str = ""
    final: bool = False

    def __str__(self) -> str:
        return f"{self.what}, at {self.place}" if self.place else self.what


def place_in(code: CodeType, line: int) -> str:
    source = linecache.getline(code.co_filename, line).strip()
    return f"line {line} of {code.co_filename}, in {code.co_name}" + (f": `{source}`" if source else "")


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _public_name(frame: FrameType) -> str:
    """That of the library function which a frame runs."""
    modules = str(frame.f_globals.get("__name__")).split(".")
    return ".".join([*(name for name in modules if name[0] != "_"), frame.f_code.co_qualname])


def _in_words(error: BaseException) -> str:
    said = str(error).partition("\n")[0]
    if isinstance(error, TooLarge):
        return said or "it has too many operations"
    if "value of a symbol" in said:
        return "it needs a plain number, such as an index, where the value depends on the state"
    if isinstance(error, NotRecordable):
        return said
    if isinstance(error, IndexError) and "indices" in said:
        return "it uses an index or a mask that depends on the state"
    return f"it raised {type(error).__name__} ({said:.150}) when run on symbols"


def why_not_recorded(error: BaseException, capture: Capture) -> Reason:
    """From what a run on symbols raised."""
    files = {part.value.co_filename for part in capture.of_kind("function")}
    frames = list(traceback.walk_tb(error.__traceback__))
    theirs = [index for index, (frame, _) in enumerate(frames) if frame.f_code.co_filename in files]
    if not theirs:
        return Reason(_in_words(error))
    frame, line = frames[theirs[-1]]
    place = place_in(frame.f_code, line)
    # A library that calls the user's function back is as much at fault as one that the user's calls.
    for index in range(theirs[0], len(frames)):
        library = frames[index][0]
        if index not in theirs and _package(library) not in {*PURE, "fastmh", "contextlib", "copy"}:
            frame, line = frames[max(each for each in theirs if each < index)]
            what = f"it calls {_public_name(library)}, which has no compiled form"
            return Reason(what, REPLACE, place_in(frame.f_code, line), final=True)
    if str(error).endswith("has no compiled form"):
        return Reason(str(error), REPLACE, place, final=True)
    if str(error) == "it prints":
        return Reason("it prints", SILENCE, place)
    return Reason(_in_words(error), place=place)


def why_numba_refused(code: CodeType, error: BaseException, capture: Capture) -> Reason:
    """numba's pages of typing output as one line that names the user's source."""
    where: Any = getattr(error, "loc", None)
    ours = where is not None and where.filename == code.co_filename and where.line > 0
    place = place_in(code, where.line if ours else code.co_firstlineno)
    lines = re.sub(r"\x1b\[[0-9;]*m", "", str(getattr(error, "msg", error))).splitlines()
    said = [text.strip(" .") for text in lines if text.strip() and "Failed in" not in text]
    first = re.sub(r" from '[^']*'| at 0x\w+", "", said[0]) if said else type(error).__name__
    for part in capture.of_kind("foreign"):
        kind = type(part.value)
        if f"{kind.__qualname__}'>" in first:
            remedy = (
                "Give it plain arrays and numbers, as with np.asarray(column), made outside the function."
            )
            what = f"it uses a {kind.__name__} from {kind.__module__.partition('.')[0]}"
            return Reason(what, REPLACE if callable(part.value) else remedy, place)
    return Reason(f"numba refused it ({first:.200})", place=place)
