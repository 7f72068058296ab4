"""Reporting a fit's progress to the log, and to a terminal or a notebook."""

import html
import logging
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

logger = logging.getLogger("fairaa_dask")

Advance = Callable[[float], None]
"""A callback that takes the share of the current read that is done."""

_NOTEBOOK_LINES = 12
"""How many of the latest lines a notebook shows, so that a long fit does not fill the page."""
_NOTEBOOK_SECONDS = 0.25
"""The least time between redraws of a bar. Jupyter drops messages that come too fast."""


class Progress:
    """A reporter that logs each step at INFO and, if `verbose`, also displays it."""

    def __init__(self, verbose: bool = False) -> None:
        self._display = _Display()
        self._status = ""
        if verbose:
            notebook = "ipykernel" in sys.modules and Console().is_jupyter
            self._display = _Notebook() if notebook else _Terminal()

    @contextmanager
    def read(self, stage: str, title: str) -> Iterator[Advance]:
        """Time and show one read of the data. `stage` names its kind in the log record."""
        began = time.perf_counter()
        with self._display.bar(title, self._status) as advance:
            yield advance
        seconds = time.perf_counter() - began
        logger.info("%s: %.2f s", title, seconds, extra={"stage": stage, "seconds": seconds})
        if stage != "pass":
            self._display.show(f"{title}: {seconds:.1f} s")

    def iteration(self, number: int, status: str) -> None:
        """Report what a pass found. The next bar shows it too."""
        self._status = status
        logger.info("pass %d: %s", number, status)
        self._display.show(f"pass {number}: {status}")

    def say(self, message: str) -> None:
        """Report one line."""
        logger.info("%s", message)
        self._display.show(message)


class _Display:
    """The interface of a display for bars and lines. This base class shows nothing."""

    @contextmanager
    def bar(self, title: str, status: str) -> Iterator[Advance]:
        yield lambda share: None

    def show(self, line: str) -> None:
        pass


class _Terminal(_Display):
    """A display on standard error, which leaves out the bars if that is not a terminal."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)

    @contextmanager
    def bar(self, title: str, status: str) -> Iterator[Advance]:
        if not self._console.is_terminal:
            yield lambda share: None
            return
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[status]}", markup=False),
        )
        with Bars(*columns, console=self._console, transient=True) as bars:
            bar = bars.add_task(title, total=1.0, status=status)
            yield lambda share: bars.update(bar, completed=share)

    def show(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)


class _Notebook(_Display):
    """A display in one notebook output, updated in place. It is HTML, and needs no widgets."""

    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=_NOTEBOOK_LINES)
        self._output: Any = None
        self._drawn_at = 0.0

    @contextmanager
    def bar(self, title: str, status: str) -> Iterator[Advance]:
        def advance(share: float) -> None:
            if time.perf_counter() - self._drawn_at >= _NOTEBOOK_SECONDS:
                self._draw(f'{html.escape(title)} <progress value="{share:.3f}"></progress>')

        self._drawn_at = -math.inf
        advance(0.0)
        try:
            yield advance
        finally:
            self._draw()

    def show(self, line: str) -> None:
        self._lines.append(line)
        self._draw()

    def _draw(self, *bar: str) -> None:
        from IPython.display import DisplayHandle

        lines = "\n".join([*map(html.escape, self._lines), *bar])
        content = {"text/html": f"<pre>{lines}</pre>", "text/plain": "\n".join(self._lines)}
        if self._output is None:
            self._output = DisplayHandle()
            self._output.display(content, raw=True)
        else:
            self._output.update(content, raw=True)
        self._drawn_at = time.perf_counter()
