"""Fixing every rounding in the text of LLVM IR.

Left to themselves, the code generators for a card and for the emulator would each reorder and fuse
arithmetic in their own way, and so give different bits.
"""

import collections
import re

_NAME = r"%[-\w.$]+"
_OPERAND = rf"({_NAME}|splat \([^)]*\)|<[^>]*>|[-+\w.]+)"
_FUSIBLE = re.compile(
    rf"({_NAME}) = (fmul|fadd|fsub) contract (double|<2 x double>) {_OPERAND}, {_OPERAND}$", re.M
)
_INTRINSICS = {"double": "llvm.fma.f64", "<2 x double>": "llvm.fma.v2f64"}
_DECLARED = re.compile(r'^declare [^@\n]*@"?(llvm\.fma\.\w+|fmod)"?\(.*$', re.M)


def _declared_once(module: str) -> str:
    declarations = {found[1]: found[0] for found in _DECLARED.finditer(module)}
    return "\n".join([_DECLARED.sub("", module), *declarations.values(), ""])


def exact(module: str) -> str:
    """Nothing is reordered, and what may be an fma is one. A card's own remainder is inexact."""
    text = re.sub(r"(?<== f\w{3}) reassoc", "", module).replace("llvm.fmuladd.", "llvm.fma.")
    text = re.sub(
        r"= frem[a-z ]*? double (\S+), (\S+)$", r"= call double @fmod(double \1, double \2)", text, flags=re.M
    )
    return _declared_once(text + "\ndeclare double @fmod(double, double)" * ("@fmod(" in text))


def _fused_function(function: re.Match[str]) -> str:
    mentions = collections.Counter(re.findall(_NAME, function[0]))
    # Those that are mentioned twice are used only once.
    products = {
        found[1]: found.group(4, 5)
        for found in _FUSIBLE.finditer(function[0])
        if found[2] == "fmul" and mentions[found[1]] == 2
    }

    def fused(found: re.Match[str]) -> str:
        result, operation, kind, left, right = found.groups()
        if operation == "fmul" or not products.keys() & {left, right}:
            return found[0]
        operands = [*products[left], right] if left in products else [*products[right], left]
        before = ""
        if operation == "fsub":
            index, negated = 2 if left in products else 0, f"%negated.{result[1:]}"
            before, operands[index] = f"{negated} = fneg {kind} {operands[index]}\n", negated
        arguments = ", ".join(f"{kind} {each}" for each in operands)
        return f"{before}{result} = call {kind} @{_INTRINSICS[kind]}({arguments})"

    return _FUSIBLE.sub(fused, function[0])


def fused(module: str) -> str:
    """Each sum that may be contracted with a product is an fma, and nothing else may be."""
    text = re.sub(r"^define .*?^}", _fused_function, module, flags=re.M | re.S)
    for kind, name in _INTRINSICS.items():
        text += f"declare {kind} @{name}({kind}, {kind}, {kind})\n"
    return re.sub(r"(= (?:tail )?\w+) contract ", r"\1 ", _declared_once(text))
