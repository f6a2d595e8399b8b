"""The summary of a run, as text and as HTML."""

import html
import math
from dataclasses import dataclass

import numpy as np

from fastmh.results.analysis import Analysis
from fastmh.results.convergence import has_many_chains, measured_names
from fastmh.results.drift import drift_notes
from fastmh.results.estimates import Estimate
from fastmh.results.notation import with_error
from fastmh.results.quantities import derived_names
from fastmh.results.record import Record
from fastmh.results.wells import Findings

_MOST_ROWS = 12  # for one quantity
_MOST_COLUMNS = 3  # for one quantity in a scan
_MOST_NAMES = 40  # with more, the states are shown as one quantity
_MOST_NAMES_IN_SCAN = 4


@dataclass
class Summary:
    title: str
    table: list[list[str]]  # its first row is the heading
    notes: list[str]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        rows = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in self.table
        ]
        return "\n\n".join("\n".join(part) for part in ([self.title], rows, self.notes) if part)

    def html(self) -> str:
        rows = [
            "<tr>" + "".join(_element("td" if number else "th", cell) for cell in row) + "</tr>"
            for number, row in enumerate(self.table)
        ]
        notes = "".join(_element("p", note) for note in self.notes)
        # The classes keep MathJax from reading dollar signs in a name as mathematics.
        opening = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}{_element('p', self.title)}<table>{''.join(rows)}</table>{notes}</div>"


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>"


def headline_estimates(analysis: Analysis) -> list[tuple[str, list[Estimate]]]:
    """The quantities worth showing, each with its label and its estimate at every temperature."""
    record = analysis.record
    names = measured_names(record)
    if len(record.parameters) <= (_MOST_NAMES if record.about.mode == "single" else _MOST_NAMES_IN_SCAN):
        names = list(record.by_name(names))
    if record.about.kind == "particles" and record.about.pressure is None:
        names = [name for name in names if name not in ("box", "density")]  # they are as the user gave them
    if record.about.kind in ("spins", "particles") or record.about.mode != "single":
        names += derived_names(record)
    return [
        (f"|{name}|", analysis.estimate(name, modulus=True))
        if name in record.about.symmetric
        else (name, analysis.estimate(name))
        for name in names
    ]


def title(record: Record) -> str:
    about, (_, chains, draws) = record.about, record.draws["energy"].shape
    low, high, count = min(about.temperatures), max(about.temperatures), len(about.temperatures)
    where = f"T = {low:.6g}" if about.mode == "single" else f"{count} temperatures, {low:.6g} to {high:.6g}"
    return (
        f"fastmh{'' if about.mode == 'single' else ' ' + about.mode}: {_counted(chains, 'chain')} of "
        f"{_counted(draws, 'draw')} at {where} (thin {about.thin:,}, warm-up {about.warmup:,})"
    )


def summarize(analysis: Analysis) -> Summary:
    record, about = analysis.record, analysis.record.about
    _, chains, draws = record.draws["energy"].shape
    if not chains:
        return Summary("fastmh: the run has saved nothing yet", [], [])
    if not draws:
        return Summary(title(record), [], ["There are no draws yet."])
    quantities = headline_estimates(analysis)
    table = _single_table(record, quantities) if about.mode == "single" else _scan_table(record, quantities)
    notes = _run_notes(record) + drift_notes(record)
    too_short = any(one._too_short for _, estimates in quantities for one in estimates)
    if too_short and any("(?)" in cell for row in table for cell in row[1:]):
        notes.append("(?) The run is too short to know this error.")
    return Summary(title(record), table, notes)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _number(value: float, spec: str) -> str:
    return "-" if not math.isfinite(value) else format(value, spec)


def _rhat(value: float) -> str:
    return ">100" if value > 100 else _number(value, ".3f")


def _spreads(record: Record, found: Estimate, component: int) -> list[str]:
    """A function's draws are often a posterior, whose width must not be mistaken for the mean's error."""
    if record.about.kind != "function" or found._spread is None:
        return []
    drifts = np.broadcast_to(found._drifts, np.shape(found.value)).flat[component]
    return ["-" if drifts else _number(np.ravel(found.sd)[component], "#.3g").rstrip(".")]


def _single_table(record: Record, quantities: list[tuple[str, list[Estimate]]]) -> list[list[str]]:
    table = [["", "mean(error)", *["sd"] * (record.about.kind == "function"), "ESS", "tau", "R-hat"]]
    for name, (found,) in quantities:
        value, error, ess, tau, rhat = map(
            np.ravel, (found.value, found.error, found.ess, found.tau, found.rhat)
        )
        shown = list(range(value.size))
        if value.size > _MOST_ROWS:
            shown = sorted({0, 1, 2, value.size - 1, int(ess.argmin()), int(rhat.argmax())})
        for i in shown:
            label = record.named.label(name, np.shape(found.value), i)
            cells = [_number(ess[i], ",.0f"), _number(tau[i], ",.1f"), _rhat(rhat[i])]
            table.append([label, with_error(value[i], error[i]), *_spreads(record, found, i), *cells])
        if len(shown) < value.size:
            table.append([f"({value.size - len(shown):,} more, none worse)", *[""] * (len(table[0]) - 1)])
    return table


def _scan_table(record: Record, quantities: list[tuple[str, list[Estimate]]]) -> list[list[str]]:
    temperatures = record.about.temperatures
    columns = [["T", *(f"{temperature:.6g}" for temperature in temperatures)]]
    for name, estimates in quantities:
        shape = np.shape(estimates[0].value)
        for i in range(math.prod(shape) if math.prod(shape) <= _MOST_COLUMNS else 0):
            cells = [with_error(np.ravel(one.value)[i], np.ravel(one.error)[i]) for one in estimates]
            columns.append([record.named.label(name, shape, i), *cells])
            if spreads := [cell for one in estimates for cell in _spreads(record, one, i)]:
                columns.append(["sd", *spreads])
    by_temperature = list(zip(*(estimates for _, estimates in quantities), strict=True))
    ess = [np.fmin.reduce(np.concatenate([np.ravel(one.ess) for one in row])) for row in by_temperature]
    rhat = [np.fmax.reduce(np.concatenate([np.ravel(one.rhat) for one in row])) for row in by_temperature]
    columns += [["ESS", *(_number(value, ",.0f") for value in ess)], ["R-hat", *map(_rhat, rhat)]]
    accepted = record.extras["acceptance_rate"].mean(axis=1)
    columns.append(["accepted", *(_number(rate, ".3f") for rate in accepted)])
    if record.about.mode == "tempering":
        rates = np.append(record.extras["swap_rate"], np.nan)  # with the next hotter temperature
        ranks = np.argsort(np.argsort(temperatures, kind="stable"))
        columns.append(["swapped", *(_number(rate, ".3f") for rate in rates[ranks])])
    return [list(row) for row in zip(*columns, strict=True)]


def _run_notes(record: Record) -> list[str]:
    about, facts = record.about, []
    if about.mode == "single":
        facts.append(f"acceptance {_number(record.extras['acceptance_rate'].mean(), '.3f')}")
    if about.mode == "tempering" or "ladder" in about.info:
        facts.append(_counted(int(np.sum(record.extras["round_trips"])), "round trip"))
    if (seconds := about.info.get("sampling_seconds")) and about.info.get("proposals"):
        facts.append(f"{about.info['proposals']:.3g} proposals, sampled in {seconds:.3g} s")
    notes = [", ".join([*facts, f"seed {about.seed}"])]
    notes += [str(note) for note in about.info.get("notes", ())]
    notes += (Findings.of(about.info) or Findings()).notes
    if about.converged and has_many_chains(record):
        notes.append("Many short chains may have an R-hat above 1.01. These show no drift or memory.")
    if not about.finished:
        notes.append("The run has not finished.")
    if about.converged:
        notes.append("Converged.")
    elif about.finished or about.doubts:
        notes.append(" ".join(["NOT CONVERGED.", *about.doubts]))
    return notes
