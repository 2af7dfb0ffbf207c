"""The report: one HTML file that needs no other, and runs no script."""

import base64
from collections.abc import Iterable
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from al_lightning._files import write_whole
from al_lightning.quality.audit import Estimate
from al_lightning.quality.forecast import Forecast, forecast
from al_lightning.report import record
from al_lightning.report.curves import draw, grouped, savings


def write_report(folders: Iterable[Path], output: Path) -> None:
    if output.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page, so {output} must end in .html.")
    groups = grouped(record.find(folders))
    picture = draw(groups, "svg")
    environment = Environment(
        loader=PackageLoader("al_lightning.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html.jinja").render(
        groups=groups,
        percent="{:.1%}".format,
        forecast_of=_forecast,
        measure=groups[0].measure,
        curves=picture and base64.b64encode(picture).decode(),
        savings=savings(groups),
        read_examples=record.read_examples,
    )
    write_whole(output, page.encode(errors="replace"))


def _forecast(run: record.Run) -> Forecast | None:
    name, last = "estimated_acc", run.rounds[-1].metrics
    if name not in last:  # other metrics have no forecast
        return None
    curve = [(row.labeled, row.metrics[name]) for row in run.rounds if name in row.metrics]
    estimate = Estimate(last[name], last[f"{name}_low"], last[f"{name}_high"], 0, 0)
    return forecast(curve, num_classes=len(run.class_counts), estimate=estimate)
