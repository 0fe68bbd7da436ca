"""What the experiments share: their flags, resumable sweeps, and where results go."""

import argparse
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

import purejaxppo as pp
from purejaxppo.results.figures.style import STYLE, save

RESULTS = Path(__file__).parent / "results"


@dataclass(frozen=True)
class Experiment:
    quick: bool
    tasks: list[str]
    out: Path  # figures and small tables
    runs: Path  # run folders
    algos: Sequence[str] = ()

    def sweep(self, name: str, depends_on: str = "", /, **settings: Any) -> pp.Results:
        """`pp.run`, or a resume if it was started before with these settings and `depends_on`."""
        digest = hashlib.sha256(f"{sorted(settings.items())}{depends_on}".encode()).hexdigest()[:8]
        folder = self.runs / f"{name}-{digest}"
        if not (folder / "run.json").exists():
            return pp.run(out=folder, **settings)
        own = [x["network"] for x in settings.get("configs", []) if "network" in x]
        return pp.resume(folder, network=own)

    @contextmanager
    def figure(self, name: str, width: float, height: float) -> Iterator[Figure]:
        """A blank figure in the product's style, saved when the block ends."""
        with mpl.rc_context(STYLE):
            figure = Figure((width, height), layout="constrained")
            yield figure
        save(figure, self.out / f"{name}.png")

    def table(self, name: str, rows: pd.DataFrame) -> None:
        rows.to_csv(self.out / f"{name}.csv", index=False, float_format="%.6g")

    def table_by_task(self, name: str, rows: pd.DataFrame) -> pd.DataFrame:
        """Replace the rows of the tasks in `rows`, keep those of the others, and give them all."""
        path = self.out / f"{name}.csv"
        if path.exists():
            kept = pd.read_csv(path)
            rows = pd.concat([kept[~kept["env"].isin(rows["env"])], rows])
        rows = rows.sort_values("env", kind="stable", ignore_index=True)
        if "run" in rows:
            rows["run"] = rows.index
        self.table(name, rows)
        return pd.read_csv(path)


def start(
    folder: str, about: str | None, tasks: Sequence[str] = (), algos: Sequence[str] = ()
) -> Experiment:
    """Read the command line, which can pick `tasks` and `algos`. A quick run takes one of each."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--quick", action="store_true", help="a small run, to see that it works")
    parser.add_argument("--out", type=Path, help="where figures and tables go")
    parser.add_argument("--runs", type=Path, default="runs", help="where run folders go")
    for name, choices in {"tasks": tasks, "algos": algos}.items():
        if choices:
            parser.add_argument(f"--{name}", nargs="+", choices=choices, help="those to run now")
    given = parser.parse_args()
    runs = given.runs / folder
    out = given.out or (runs / "quick" if given.quick else RESULTS / folder)
    out.mkdir(parents=True, exist_ok=True)

    def chosen(name: str, choices: Sequence[str]) -> list[str]:
        return getattr(given, name, None) or list(choices[:1] if given.quick else choices)

    return Experiment(given.quick, chosen("tasks", tasks), out, runs, chosen("algos", algos))
