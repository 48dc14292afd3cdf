"""A comparison as text."""

from collections.abc import Iterator
from typing import TextIO

from rich.text import Text

from gpucore.model.compare import Comparison, Progress, Ranks, RingProgress, Standing
from gpucore.model.wording import plural
from gpucore.render.console import console
from gpucore.render.inert import inert

MAX_ROWS = 20

_STYLES = {"stuck": "red", "still": "red", "moving": "green", "moved": "green", "unknown": "yellow"}


def print_comparison(comparison: Comparison, stream: TextIO) -> None:
    sections = [_rank_lines(comparison.ranks)] if comparison.ranks else []
    sections += map(_progress_lines, comparison.progress)
    console(stream).print(Text("\n\n").join(Text("\n").join(section) for section in sections))


def _line(text: str, style: str = "") -> Text:
    return Text(inert(text), style)


def _progress_lines(progress: Progress) -> Iterator[Text]:
    yield _line(progress.summary, f"bold {_STYLES.get(progress.status, '')}")
    yield _line(f"From {progress.earlier} to {progress.later}", "dim")
    busy = [ring for ring in progress.rings if ring.status != "idle"]
    busy.sort(key=lambda ring: ring.status != "still")
    for ring in busy[:MAX_ROWS]:
        yield _line(f"  {ring.status:<8}", _STYLES[ring.status]) + _line(_ring(ring))
    if len(busy) > MAX_ROWS:
        yield _line(f"  and {len(busy) - MAX_ROWS:,} more; --format json lists all", "dim")
    if idle := len(progress.rings) - len(busy):
        yield _line(f"  {'idle':<8}{plural(idle, 'ring')}", "dim")


def _ring(ring: RingProgress) -> str:
    name, unit = ("queue", "packet") if ring.kind == "queue" else ("SDMA ring", "byte")
    facts = [
        f"by {plural(ring.advanced, unit)}" if ring.advanced else None,
        f"{ring.pending:,} pending" if ring.pending is not None else "not all of it is in the dumps",
        f"at {ring.at}" if ring.at else None,
    ]
    gpu = "" if ring.gpu is None else f"GPU {ring.gpu} "
    return f"{gpu}{name} {ring.ring:#x}: {', '.join(filter(None, facts))}"


def _rank_lines(ranks: Ranks) -> Iterator[Text]:
    yield _line(ranks.summary, "bold")
    standings = sorted(ranks.standings, key=lambda each: not each.odd)
    for standing in standings[:MAX_ROWS]:
        yield Text()
        yield _line(_who(standing), "bold red" if standing.odd else "bold")
        yield _line(f"  {standing.summary if standing.odd else _where(standing)}")
    if len(standings) > MAX_ROWS:
        yield _line(f"and {len(standings) - MAX_ROWS:,} more; --format json lists all", "dim")
    if ranks.missing:
        listed = ", ".join(map(str, ranks.missing[:MAX_ROWS]))
        rest = f" and {len(ranks.missing) - MAX_ROWS:,} more" if len(ranks.missing) > MAX_ROWS else ""
        yield Text()
        yield _line(f"No core was given for rank {listed}{rest}.", "yellow")


def _who(standing: Standing) -> str:
    host = f" on {standing.host}" if standing.host else ""
    return standing.core + host if standing.rank is None else f"Rank {standing.rank}{host}: {standing.core}"


def _where(standing: Standing) -> str:
    facts = [
        standing.state.replace("_", " "),
        standing.kernel.name if standing.kernel else None,
        None if standing.position is None else f"at packet {standing.position:,}",
    ]
    return ", ".join(filter(None, facts))
