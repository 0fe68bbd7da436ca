"""The progress bar. Away from a terminal it is a line now and then, as a job's log wants."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_LINE_SECONDS = 30


class ProgressBar:
    def __init__(self, total: int, done: int, show: bool) -> None:
        self.console = Console(stderr=True, quiet=not show, markup=False, highlight=False)
        self.in_notebook = show and self.console.is_jupyter
        self.in_terminal = show and self.console.is_terminal and not self.in_notebook
        self.bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=self.console,
            auto_refresh=False,
            redirect_stdout=False,
        )
        self.task = self.bar.add_task("Compiling", total=total, completed=done, start=False)
        self.total, self.first_done, self.last_done = total, done, -1
        self.began = self.last_line = time.monotonic()

    def __enter__(self) -> Self:
        if self.in_terminal:
            self.bar.start()
        if self.in_notebook:  # rich's own live display would need ipywidgets
            from IPython.display import display

            self.cell = display(
                self._in_html(self.first_done, "Compiling"), raw=True, display_id=True
            )
        return self

    def __exit__(self, *_: object) -> None:
        if self.in_terminal:
            self.bar.stop()

    def start_training(self) -> None:
        self.bar.start_task(self.task)
        self.began = self.last_line = time.monotonic()

    def update(self, done: int) -> None:
        now = time.monotonic()
        rate = f"{(done - self.first_done) / max(now - self.began, 1e-9):,.0f} steps/s"
        self.bar.update(self.task, completed=done, description=rate, refresh=self.in_terminal)
        if self.in_notebook:
            self.cell.update(self._in_html(done, rate), raw=True)
        elif not self.in_terminal and (
            now - self.last_line >= _LINE_SECONDS or done == self.total != self.last_done
        ):
            self.console.print(f"{done / self.total:.0%} of {self.total:,} steps, {rate}")
            self.last_line, self.last_done = now, done

    def _in_html(self, done: int, note: str) -> dict[str, str]:
        left = self.bar.tasks[0].time_remaining
        text = f"{done / self.total:.0%}, {note}" + (f", {timedelta(0, left)} left" if left else "")
        bar = f'<progress value="{done}" max="{self.total}"></progress>'
        return {"text/html": f"{bar} {text}", "text/plain": text}
