"""Numbers as physicists write them."""

import math


def with_error(value: float, error: float) -> str:
    """A value to the precision of its error, which stands in brackets in units of the last digit.

    Examples
    --------
    >>> with_error(-1.45312, 0.00041), with_error(1234567.0, 1200.0), with_error(0.5, math.inf)
    ('-1.4531(4)', '1.2346(12)e+06', '0.5(?)')
    """
    if not math.isfinite(value):
        return str(value)
    if not math.isfinite(error):
        return f"{value:.4g}(?)"
    if error == 0:
        return f"{value:.10g}"
    # A single digit below 3 would be too coarse.
    last = math.floor(math.log10(error / 2.95))
    digits = round(error / 10.0**last)
    leading = math.floor(math.log10(max(abs(value), error)))
    if last <= 0 and leading >= -4:
        return f"{value:z.{-last}f}({digits})"
    return f"{value / 10.0**leading:z.{leading - last}f}({digits})e{leading:+03d}"


def with_interval(low: float, middle: float, high: float) -> str:
    """A value with its distances to two others, to two digits of the smaller.

    Examples
    --------
    >>> with_interval(1.912, 2.0341, 2.18), with_interval(3e-7, 4e-7, 6.5e-7)
    ('2.03 +0.15 -0.12', '(4.0 +2.5 -1.0)e-07')
    """
    gaps = [gap for gap in (high - middle, middle - low) if gap > 0]
    if not gaps:
        return f"{middle:.6g}"
    last, leading = math.floor(math.log10(min(gaps))) - 1, math.floor(math.log10(max(abs(middle), *gaps)))
    power = 0 if last <= 1 and leading >= -3 else leading
    value, up, down = (
        f"{x / 10.0**power:z.{max(0, power - last)}f}" for x in (middle, high - middle, middle - low)
    )
    return f"({value} +{up} -{down})e{power:+03d}" if power else f"{value} +{up} -{down}"
