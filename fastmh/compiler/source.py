"""From a code object to its syntax tree, and back."""

import ast
import copy
import dis
import linecache
from types import CodeType
from typing import Any

# The definitions of code that fastmh has rewritten, which no file holds.
REWRITTEN: dict[CodeType, ast.FunctionDef] = {}


def _functions_in(code: CodeType) -> list[CodeType]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return inner + [deeper for each in inner for deeper in _functions_in(each)]


def compile_like(definition: ast.FunctionDef, code: CodeType, filename: str = "<recorded>") -> CodeType:
    outer: Any = ast.parse(f"def outer({', '.join(code.co_freevars)}): pass")
    outer.body[0].body = [definition]
    module = compile(ast.fix_missing_locations(outer), filename, "exec")
    return next(each for each in _functions_in(module) if each.co_name == code.co_name)


def definition_of(code: CodeType) -> ast.FunctionDef | None:
    """The source of this very code: the file may have been edited since it was loaded."""
    if code in REWRITTEN:
        return copy.deepcopy(REWRITTEN[code])
    lines = linecache.getlines(code.co_filename)
    ends = [end for _, end, *_ in code.co_positions() if end]
    text = "".join(lines[code.co_firstlineno - 1 : max(ends, default=0)])
    try:
        found = ast.parse("if 1:\n" + text if text[:1].isspace() else text).body[0]
    except (SyntaxError, IndexError):
        return None
    found = found.body[0] if isinstance(found, ast.If) else found
    if not isinstance(found, ast.FunctionDef) or found.name != code.co_name:
        return None
    found.decorator_list = []
    return found if _operations(compile_like(found, code)) == _operations(code) else None


def lambda_as_definition(code: CodeType) -> ast.FunctionDef | None:
    """The same for a lambda, which may share its line with others. Its line numbers are the file's."""
    try:
        module = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return None
    for node in ast.walk(module):
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            found: Any = ast.copy_location(ast.parse("def f(): return").body[0], node)
            found.name, found.args = code.co_name, node.args
            found.body = [ast.copy_location(ast.Return(node.body), node.body)]
            if _operations(compile_like(found, code)) == _operations(code):
                return found
    return None


def located_definition(code: CodeType) -> ast.FunctionDef | None:
    """The source of a function or a lambda, with the file's line numbers, for tracebacks and messages."""
    if code.co_name == "<lambda>" and code not in REWRITTEN:
        return lambda_as_definition(code)
    if (definition := definition_of(code)) and code not in REWRITTEN:
        # An indented definition was parsed below a line of ours.
        ast.increment_lineno(definition, code.co_firstlineno - 1 - bool(definition.col_offset))
    return definition


def _operations(code: CodeType) -> list[Any]:
    """Its instructions, but for the ways of loading a method, which depend on the module's imports."""
    skipped = ("PUSH_NULL", "EXTENDED_ARG", "NOP")
    return [
        (
            each.opname.replace("LOAD_METHOD", "LOAD_ATTR"),
            _operations(each.argval)
            if isinstance(each.argval, CodeType)
            else None
            if each.opcode in dis.hasjrel
            else repr(each.argval),
        )
        for each in dis.get_instructions(code)
        if each.opname not in skipped
    ]
