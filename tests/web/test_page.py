"""The page in a real browser."""

import shutil

import pytest

from al_lightning.labels.ledger import Ledger, Reply
from al_lightning.labels.records import RoundRecord, Suspect
from al_lightning.web.process import PageServer
from tests.web.kit import TAGS, make_store, stored, until

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

MARKUP = '<img src=x onerror="document.title=1"> & <b>bold</b>'
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium")
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Serves a new store, and signs in. A script's error or a blocked resource fails the test."""
    server, page, errors = PageServer(tmp_path / "labels.db"), browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda entry: "Security Policy" in entry.text and errors.append(entry))

    def start(**options):
        make_store(server.store, **options)
        page.goto(server.__enter__().url)
        page.get_by_label("Your name", exact=True).fill("one")
        page.keyboard.press("Enter")
        return page, server

    yield start
    page.close()
    server.process.kill()  # it need not wait for the page to learn of the end
    server.__exit__()
    assert errors == []


def press(page, key, *, then):
    page.keyboard.press(key)
    expect(page.locator(".stage .id:visible")).to_have_text(then)


def saved(page, server):
    expect(page.locator("#saving")).to_have_text("Saved")
    return stored(server.store)


def test_keys_answer_skip_and_undo_and_text_stays_text(visit):
    page, server = visit(texts=[MARKUP], classes=["cat", "dog", MARKUP])
    expect(page.locator(".example")).to_have_text(MARKUP)
    expect(page.locator(".option .name").last).to_have_text(MARKUP)
    press(page, "3", then="e1")
    press(page, "Enter", then="e2")
    press(page, "Space", then="e3")
    page.keyboard.down("1")
    page.keyboard.down("1")  # held down
    page.keyboard.up("1")
    expect(page.locator(".stage .id")).to_have_text("e4")
    press(page, "Backspace", then="e3")
    page.get_by_role("button", name="dog").click()
    press(page, "Space", then="e5")  # a skip, and not the same button again
    job = saved(page, server)
    assert job.values() == {"e0": 2, "e1": 1, "e2": None, "e3": 1, "e4": None}
    assert {row.annotator for row in job.records.answers} == {"one"}
    assert job.records.answers[0].duration > 0
    assert page.locator("main img").count() == 0


def test_answers_outlive_a_lost_connection_a_lost_reply_and_a_reload(visit):
    page, server = visit()
    page.on("dialog", lambda dialog: dialog.accept())
    expect(page.locator(".stage .id")).to_have_text("e0")
    page.route("**/sync", lambda route: (route.fetch(), route.abort()))  # stored, and not confirmed
    press(page, "2", then="e1")
    expect(page.locator("#saving")).to_have_text("Offline")
    page.unroute_all(behavior="wait")
    page.route("**/sync", lambda route: route.abort())
    press(page, "3", then="e2")
    expect(page.locator("#cut-off")).to_contain_text("not saved yet")
    page.reload()
    expect(page.locator("#cut-off")).to_be_visible()
    page.unroute_all(behavior="wait")
    expect(page.locator(".stage .id")).to_have_text("e2")
    server.process.kill()
    press(page, "1", then="e3")
    answers = saved(page, server).records.answers
    assert [(row.id, row.value) for row in answers] == [("e0", 1), ("e1", 2), ("e2", 0)]


def test_of_many_classes_the_likeliest_come_first_and_typing_finds_the_rest(visit):
    classes = [f"intent_{n}" for n in range(149)] + ["Crème brûlée"]
    page, server = visit(classes=classes, ranking=[77, 12])
    expect(page.locator(".option .name").nth(1)).to_have_text("intent_77")
    press(page, "3", then="e1")
    page.keyboard.type("creme br")
    press(page, "Enter", then="e2")
    page.keyboard.type("intent 14")
    page.keyboard.press("ArrowDown")
    press(page, "Enter", then="e3")
    page.keyboard.type("a typo\n")
    assert len(saved(page, server).task.classes) == 150
    press(page, "Enter", then="e4")
    job = saved(page, server)
    assert job.values() == {"e0": 12, "e1": 149, "e2": 140, "e3": 150}
    assert job.task.classes.names[-1] == "a typo"


def test_a_grid_is_accepted_by_keyboard_and_the_wrong_ones_follow(visit):
    page, server = visit(pictures=True)
    page.get_by_role("link", name="Grid").press("Enter")
    expect(page.locator(".grid-head h2")).to_have_text("Are these all cat?")
    expect(page.locator(".tile img").last).to_have_js_property("naturalWidth", 320)
    for key in ("ArrowRight", "ArrowRight", "Space"):
        page.keyboard.press(key)
    page.wait_for_timeout(400)  # a new grid ignores Enter at first
    press(page, "Enter", then="e3")
    page.keyboard.press("3")
    expect(page.locator(".grid-head h2")).to_have_text("Are these all dog?")
    assert saved(page, server).values() == {"e0": 0, "e6": 0, "e9": 0, "e3": 2}

    page.set_viewport_size({"width": 320, "height": 400})
    page.wait_for_timeout(400)
    page.keyboard.press("Enter")  # some are out of sight, so it scrolls
    assert page.locator(".tiles").evaluate("tiles => tiles.scrollTop") > 0
    assert len(saved(page, server).values()) == 4


def test_review_progress_and_classes(visit):
    page, server = visit()
    with Ledger.of_store(server.store, "write") as job:
        job.answer([Reply(f"e{n}", 0, "file") for n in (20, 21, 22)])
        metrics = {"estimated_acc": 0.8, "estimated_acc_low": 0.7, "estimated_acc_high": 0.88}
        job.record_round(RoundRecord(0, 3, metrics, [Suspect("e20", 1, 1), Suspect("e21", 1, 2)]))
    expect(page.locator("#measure")).to_have_text("Estimated accuracy 80% (70–88%)")
    page.get_by_role("link", name="Review").click()
    page.get_by_role("button", name="Suspects").click()
    expect(page.locator(".tile")).to_have_count(2)
    page.locator(".tile").first.press("Enter")
    press(page, "Enter", then="e21")
    page.keyboard.press("3")
    expect(page.locator(".notice")).to_have_text("Nothing here yet")
    assert saved(page, server).values() == {"e20": 0, "e21": 2, "e22": 0}

    page.get_by_role("link", name="Classes").click()
    page.get_by_role("button", name="Rename fox").click()
    page.keyboard.type("Dog\n")
    expect(page.locator("dialog .fault")).to_contain_text("There is already a class 'dog'")
    page.get_by_label("The new name").fill("wolf")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Merge wolf").click()
    page.get_by_label("The class to merge it into").select_option("dog")
    page.get_by_role("button", name="Merge", exact=True).click()
    expect(page.locator(".history li").first).to_contain_text("Merged “wolf” into “dog”")

    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_role("link", name="Progress").click()
    expect(page.locator(".balance li")).to_have_text(["cat2", "dog1"])
    expect(page.locator(".plot circle")).to_have_count(1)
    assert page.locator("main").evaluate("main => main.scrollWidth") <= 360


def test_the_first_classes_are_made_on_the_page(visit):
    page, server = visit(classes=None, count=1)
    expect(page.locator(".options")).to_contain_text("once there are classes")
    server.tell(activity="Reading the examples", share=0.25)
    page.keyboard.type("owl\n")
    expect(page.locator(".notice")).to_contain_text("25% done")
    assert until(lambda: stored(server.store).values()) == {"e0": 0}


def spelt(page, server):
    job = saved(page, server)
    return [job.task.format(value) for value in job.values().values()]


def test_several_classes_are_toggled_and_none_is_an_answer(visit):
    page, server = visit(task="multilabel", guess=[0])
    expect(page.locator(".save")).to_contain_text("Save: cat")
    page.keyboard.type("2fo\n")
    press(page, "Enter", then="e1")
    page.keyboard.press("1")
    press(page, "Enter", then="e2")
    press(page, "Space", then="e3")
    page.keyboard.press("3")
    press(page, "Enter", then="e4")
    press(page, "Backspace", then="e3")
    expect(page.locator(".save")).to_contain_text("Save: cat, fox")
    assert spelt(page, server) == ["cat|dog|fox", "none", "skip"]


def test_numbers_are_typed_with_a_point_or_a_comma(visit):
    page, server = visit(task="regression", classes=["width", "height"], guess=[1.0, 2.0])
    expect(page.locator("nav a:visible")).to_contain_text(["Label", "Review", "Progress"])
    expect(page.get_by_role("link", name="Grid")).to_be_hidden()
    page.keyboard.type("\n-1,5\n1,250\n")  # the first Enter accepts no guess
    expect(page.locator(".fault")).to_contain_text("could mean 1250 or 1.250")
    page.keyboard.press("Backspace")
    press(page, "Enter", then="e1")
    press(page, "Space", then="e2")
    page.keyboard.type("2e3\n5 cm\n")
    expect(page.locator(".fault")).to_contain_text("is not a number")
    page.get_by_label("height").fill(".5")
    press(page, "Enter", then="e3")
    assert spelt(page, server) == ["-1.5|1.25", "skip", "2000.0|0.5"]
    with Ledger.of_store(server.store, "write") as job:
        job.record_round(RoundRecord(0, 2, {"test_rmse": 0.012345}, []))
    page.get_by_role("link", name="Progress").click()
    expect(page.locator(".figure").last).to_contain_text("Test RMSE0.01235")


def test_spans_are_selected_by_keyboard_and_by_mouse(visit):
    texts = ["to New York <b>today</b>"] * 3
    page, server = visit(task="tagging", classes=TAGS, texts=texts, guess=[0, 0, 1, 0])
    expect(page.locator("mark")).to_have_text(["York city"])
    for key in ("ArrowRight", "ArrowRight", "Shift+ArrowRight", "1", "ArrowRight", "2"):
        page.keyboard.press(key)
    expect(page.locator("mark")).to_have_text(["New York city", "<b>today</b> day"])
    press(page, "Enter", then="e1")
    word = page.locator("[data-at]").nth
    word(1).drag_to(word(0))
    page.keyboard.type("month\n\n")
    expect(page.locator("mark")).to_have_text(["to New month", "York city"])
    press(page, "Enter", then="e2")
    word(2).click()
    page.keyboard.press("Backspace")  # removes the span, and undoes nothing
    press(page, "Enter", then="e3")
    page.get_by_role("link", name="Review").click()
    page.get_by_role("button", name="All answers").click()
    page.locator(".tile", has_text="today</b> day").click()
    page.locator("dialog mark small").first.click()
    page.keyboard.type("3\n")
    assert spelt(page, server) == ["O B-month I-month B-day", "B-month I-month B-city O", "O O O O"]
