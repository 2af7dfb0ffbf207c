"""The report, as a real browser shows it."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from al_lightning.job.status import Status
from al_lightning.report import record
from al_lightning.report.curves import grouped, savings
from tests.callbacks.test_round_log import OnPictures, pictures
from tests.cli.command import call
from tests.kit import Oracle, Run

HOSTILE = "</p><script>document.title='run'</script><img src=x onerror=alert(1)>"
FLAGS = (
    "--headless --disable-gpu --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --allow-file-access-from-files --user-data-dir=profile"
)
# The page allows no script, so another page opens it in a frame and looks.
PROBE = """<iframe src="report.html" width="420" height="800"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = query => [...page.querySelectorAll(query)];
  const texts = query => all(query).map(node => node.textContent.trim());
  all("details").forEach(node => node.open = true);
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title, scripts: all("script").length,
    images: all("img").map(image => image.naturalWidth),
    outside: all("[src], [href]").filter(node => !node.src?.startsWith("data:")).length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    results: texts("#results td"), savings: texts("#savings td"),
    classes: texts(".balance .name"), counts: texts(".balance .count"),
    picks: texts(".picks .text"), suspects: all(".suspects li").length,
  });
};</script>"""


def in_browser():
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    Path("probe.html").write_text(PROBE)
    flags = FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *flags, "--dump-dom", Path("probe.html").resolve().as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", page, re.DOTALL)[1]))


def write_run(selector, seed, accuracies, **settings):
    folder = Path("sweep", f"{selector}{seed}{len(settings)}")
    rows = [record.Row(n, 10 * n + 10, 10, {"test_acc": a}) for n, a in enumerate(accuracies)]
    settings |= {"selector": {"_target_": f"al_lightning.selectors.{selector}"}, "seed": seed}
    status = Status(labeled=rows[-1].labeled, class_counts={HOSTILE: 7, "=1+1": 0})
    record.write(record.Run(folder, settings, status, rows))
    example = record.Example(HOSTILE, HOSTILE, "=1+1", HOSTILE, None)
    record.write_examples(folder, 0, [example], [example])


@pytest.fixture
def sweep():
    write_run("KernelMaxiMin", 0, [0.5, 0.9, 0.92, 0.94])
    write_run("KernelMaxiMin", 1, [0.7, 0.9, 0.96, 0.98])
    write_run("Random", 0, [0.4, 0.5, 0.6, 0.75])


def test_means_errors_and_savings(sweep):
    write_run("Random", 0, [0.1, 0.2], data={"name": "mnist"})  # no peer of the others
    groups = grouped(record.find([Path("sweep")]))
    assert len(groups) == 3
    assert groups[0].mean == pytest.approx([0.6, 0.9, 0.94, 0.96])
    assert groups[0].error == pytest.approx([0.1, 0, 0.02, 0.02])
    assert savings(groups) == [("KernelMaxiMin", 0.75, 40, 15)]


def test_figures_are_shown_and_text_stays_text(sweep):
    call("report sweep -o report.html")
    page = in_browser()
    assert page["results"] == [
        "KernelMaxiMin",
        "2",
        "40",
        "96.0% ± 2.0",
        "Random",
        "1",
        "40",
        "75.0%",
    ]
    assert page["savings"] == ["KernelMaxiMin", "75.0%", "40", "15", "62%"]
    assert (page["classes"], page["counts"]) == ([HOSTILE, "=1+1"] * 3, ["7", "0"] * 3)
    assert page["picks"] == [HOSTILE] * 3
    assert (page["title"], page["scripts"], page["outside"]) == ("Active learning report", 0, 0)
    assert page["overflow"] <= 0


def test_a_real_run_s_thumbnails_are_drawn():
    call("run budget=90 query_size=45 data.noise_rate=0.2 trainer.max_steps=10 output_dir=out")
    call("report out -o report.html")
    page = in_browser()
    curves, *thumbnails = page["images"]
    assert curves > 400
    assert page["suspects"] > 0
    assert thumbnails == [8] * (90 + page["suspects"])
    assert sum(map(int, page["counts"])) == 90


@pytest.mark.parametrize("named", [True, False])
def test_a_script_s_run_gets_the_report_from_its_store(named):
    data = {"train": pictures(), "val": pictures(), "oracle": Oracle(), "classes": list("abc")}
    data |= {"store": "job/mine.db"} if named else {}
    selection = {"budget": 28, "audit": 10}
    run = Run(model=OnPictures(), data=data, selection=selection, default_root_dir="job").fit()
    call(f"report {'job/mine.db' if named else 'job'}")
    page, last = Path("job/report.html").read_text(), run.selection.history[-1].metrics
    assert "<th>Validation accuracy</th>" in page
    assert f"<td>{last['val_acc']:.1%}</td>" in page
    assert f"<b>{last['estimated_acc']:.1%}</b>" in page
    assert page.count("data:image/webp") == 18  # the picks, of which none looks wrong


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "holds no run.json"), ('{"vers', "is damaged"), ('{"version": 2}', "Upgrade")],
)
def test_a_folder_that_cannot_be_read(content, message):
    Path("out").mkdir()
    if content:
        Path("out/run.json").write_text(content)
    with pytest.raises(SystemExit, match=message):
        call("report out")
