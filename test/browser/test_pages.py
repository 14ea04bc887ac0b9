"""Each kind of page, used as a reader would use it."""

import json
import re
import shutil
import subprocess
from base64 import b64decode
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import shapely
from made_runs import StandIn, save_demo
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import WebDriverWait
from support import DATA, read_run

from velodyne_eval import load_baseline
from velodyne_eval.analysis.replay_scans import bins_seen
from velodyne_eval.cli.main import main
from velodyne_eval.data import WORLDS_DIR
from velodyne_eval.execution import executor
from velodyne_eval.report.wording import failure_titles
from velodyne_eval.rollout.trace import LINEAR, TIME, YAW, X
from velodyne_eval.store.reader import Run
from velodyne_eval.task.movers import discs_of

HOSTILE = "</script></style><img src=x onerror=alert(1)>\"' &amp; {{7*7}} <!--<script>"
FAILURE_TITLES = failure_titles("sensed")
FILE_NAME = "javascript:a#b?c%20 <i>é.pth"
PAGES = "run/report.html", "compare/comparison.html", "rank/ranking.html", "study/study.html"
PAGES += "confirm/confirmation.html", "skills/skills.html"
RUNS = "run", "elsewhere"


def ran(*words):
    assert main([str(word) for word in words]) == 0


def stand_in_for_gazebo():
    """For the real episodes of a confirmation, with a policy that differs enough to disagree."""
    return StandIn(policy=load_baseline("reactive"))


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Every kind of page, with hostile names throughout. Each folder has been moved away from the others."""
    home, moved = tmp_path_factory.mktemp("made"), tmp_path_factory.mktemp("moved #1")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        patch.setattr(executor, "GazeboPool", stand_in_for_gazebo)
        name = HOSTILE.replace("&", "&amp;").replace("<", "&lt;").replace('"', "&quot;")
        world = (WORLDS_DIR / "movers-v1.world").read_text()
        Path("<b>.world").write_text(re.sub('model name="(pillars|walls)"', rf'model name="\1 {name}"', world))
        Path("p.yaml").write_text("movers: 2")
        task = "--world=<b>.world", "--profile=p.yaml", "--episodes=300", "--max-steps=80"
        save_demo(f"actors/{FILE_NAME}")
        save_demo("actors/poor.pth", jolt=1.5)
        ran("run", *task, "--load-path=actors/poor.pth", f"--label={HOSTILE}", "--output=run")
        ran("run", *task, "--policy=dwa", "--label=DWA", "--output=other", "--no-report")
        ran("compare", "run", "other", "--output=compare")
        ran("rank", "actors", "--episodes=20", "--output=rank")
        ran("confirm", "run", "--episodes=20", "--output=confirm")
        ran("skills", "--load-path=actors/poor.pth", f"--label={HOSTILE}", "--episodes=10", "--output=skills")
        worlds = [{"world": "clutter-v1", "name": f"A world with a long name {number}"} for number in range(7)]
        worlds[0]["episodes"] = 60
        methods = {HOSTILE: {"load_paths": ["actors/*.pth"]}, "DWA": {"policy": "dwa"}, "Dice": {"policy": "random"}}
        Path("s.yaml").write_text(json.dumps({"episodes": 6, "max_steps": 60, "worlds": worlds, "methods": methods}))
        ran("study", "s.yaml", "--output=study", "--workers=1")
    for page in PAGES:
        shutil.move(str(home / Path(page).parent), moved)
    shutil.move(str(home / "other"), moved / "elsewhere")
    return moved


def assert_plays(browser, *traces):
    """From the first step to the last, each robot is drawn at its stored pose."""
    script = """return Array.from({length: arguments[0]}, (_, step) => {
        if (step) document.getElementById("forward").click();
        return [...document.querySelectorAll(".robot")].map((robot) => robot.getAttribute("transform"));
    })"""
    for step, transforms in enumerate(browser.execute_script(script, max(map(len, traces)))):
        drawn = np.array([re.findall(r"-?\d[-\d.e]*", each) for each in transforms], float) * (1, 1, np.pi / 180)
        assert drawn == pytest.approx(np.array([t[min(step, len(t) - 1), X:LINEAR] for t in traces]), abs=1e-9)


def test_a_collision_is_stepped_through_with_what_the_robot_saw(browser, pages):
    run = Run(pages / "run")
    browser.open(pages / PAGES[0])
    browser.choose("outcome", "Collision")
    episode = browser.value("episode")
    trace = run.trace(episode)
    assert run.outcomes[episode] == "collision"
    assert_plays(browser, trace)
    bars = np.array(browser.one("#bins path").get_attribute("d")[1:].split(), float)
    assert bars[1::4] == pytest.approx(bins_seen(run, episode)[-1], abs=1e-3)
    discs = [[float(each.get_attribute(key)) for key in ("cx", "cy", "r")] for each in browser.all(".mover")]
    assert discs == pytest.approx(discs_of(run.scenario(episode).movers, trace[-1:, TIME])[0], abs=1e-5)
    assert f"Clearance {trace[-1, -1]:.2f} m" in browser.one("#readout").text


def test_it_plays_steps_and_scrubs_by_mouse_touch_and_keyboard(browser, pages):
    browser.open(pages / PAGES[0])
    browser.choose("outcome", "Time limit")
    for button in ("forward", "forward", "back"):
        browser.press(browser.one(f"#{button}"))
    assert browser.value("step") == 1
    chart = browser.one("[data-column=linear]")
    browser.press(chart)
    ActionChains(browser).click_and_hold(chart).move_by_offset(chart.size["width"] // 4, 0).release().perform()
    assert browser.value("step") == 60
    box = browser.execute_script("return arguments[0].getBoundingClientRect()", chart)
    for kind, shares in (("touchStart", [0.5]), ("touchMove", [0.35]), ("touchMove", [0.25]), ("touchEnd", [])):
        points = [{"x": box["x"] + share * box["width"], "y": box["y"] + 9} for share in shares]
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    WebDriverWait(browser, 20).until(lambda _: browser.value("step") == 20)
    browser.press(browser.one("#step"))
    browser.one("#step").send_keys(Keys.LEFT)
    assert browser.value("step") == 39
    browser.choose("speed", 5)
    for start in (lambda: browser.one("#stage").send_keys(Keys.SPACE), lambda: browser.press(browser.one("#toggle"))):
        browser.one("#stage").send_keys(Keys.HOME)
        start()
        WebDriverWait(browser, 20).until(lambda _: browser.value("step") == 80)
        assert browser.one("#toggle").text == "Play"


def test_the_filters_agree_with_the_records(browser, pages):
    run = Run(pages / "run")
    browser.open(pages / PAGES[0])
    held = np.array(browser.offered())
    assert f"holds {len(held)} of the 300" in browser.one("body").text and len(held) < 300
    for name, column, titles in (("failure", run.failures, FAILURE_TITLES), ("hit", run.hits, {})):
        for value in set(column[held]) - {""}:
            browser.choose(name, titles.get(value, value))
            assert browser.offered() == held[column[held] == value].tolist() != []
        browser.choose(name, "")
    assert any(HOSTILE in each for each in run.hits)
    browser.press(browser.one("[data-place='Top left']"))
    ends, third_m = run.last_rows(held)[:, 1:3], run.task.map_bounds[2] / 3
    assert browser.offered() == held[(ends[:, 0] < -third_m) & (ends[:, 1] > third_m)].tolist() != []
    assert len(browser.all(".ending")) == len(browser.offered())
    browser.choose("outcome", "Goal")
    assert [each.text for each in browser.all("#failure option") if each.is_enabled()] == ["Any"]


def test_the_players_failures_are_in_proportion_with_a_few_of_each(browser, pages):
    run = Run(pages / "run")
    browser.open(pages / PAGES[0])
    held = run.failures[browser.offered()]
    for label in set(run.failures) - {""}:
        count = (run.failures == label).sum()
        fair = count * (held != "").sum() / (run.failures != "").sum()
        assert min(count, 3) <= (held == label).sum() == pytest.approx(fair, abs=3, rel=0.15)
    assert 10 <= (held == "").sum() < 40


def test_a_sensed_collision_is_labelled_where_it_was_and_never_called_a_touch(browser, pages):
    run = Run(pages / "run")
    browser.open(pages / PAGES[0])
    assert not re.search(r"\b[Hh]it\b", browser.one("body").text)
    episode = next(each for each in browser.offered() if run.failures[each] == "hit_wall" and not run.contacts[each])
    browser.choose("episode", episode)
    assert browser.one("#stage text").text == f"Came too close to {run.hits[episode]}"
    assert "touched" not in browser.one("#readout").text.lower()
    ring = [float(browser.one(".collision").get_attribute(key)) for key in ("cx", "cy")]
    assert run.task.fixed_outline.distance(shapely.Point(ring)) < 0.05
    stage, label = browser.one("#stage").rect, browser.one("#stage text").rect
    assert stage["x"] - 1 <= label["x"] and label["x"] + label["width"] <= stage["x"] + stage["width"] + 1


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_player_says_which_way_the_robot_turns_and_what_it_touched(browser, tmp_path, sign):
    (tmp_path / "p.yaml").write_text(f"steering_sign: {sign}\ncollision_rule: contact")
    (tmp_path / "turn.py").write_text(
        "class P:\n  def predict(self, states, *_): return [[1, 0.3]] * len(states), None"
    )
    flags = f"--policy={tmp_path}/turn.py:P", f"--profile={tmp_path}/p.yaml", f"--output={tmp_path}/run"
    ran("run", *flags, "--episodes=1")
    yaws = Run(tmp_path / "run").trace(0)[:, YAW]
    side = "left" if np.sin(yaws[12] - yaws[0]) > 0 else "right"
    browser.open(tmp_path / "run" / "report.html")
    browser.press(browser.one("#forward"))
    assert f"0.30 rad/s, which is a turn to the {side}" in browser.one("#readout").text
    height = float(browser.all("[data-column=angular] path")[1].get_attribute("d").split()[-1])
    assert (height > 0) == (side == "left") and "up is left" in browser.one("#view").text
    assert browser.one("#stage text").text.startswith("Touched ")
    assert "too close" not in browser.one(".verdict").text


def test_a_click_on_the_map_where_nothing_ended_leaves_the_player(browser, pages):
    browser.open(pages / PAGES[0])
    rarest = min(FAILURE_TITLES, key=lambda label: (Run(pages / "run").failures == label).sum() or 1000)
    browser.choose("failure", FAILURE_TITLES[rarest])
    before = browser.offered(), browser.value("episode")
    empty = browser.one("#place option:disabled").text
    browser.press(browser.one(f"[data-place='{empty}']"))
    assert browser.one("#stage").is_displayed() and (browser.offered(), browser.value("episode")) == before
    assert "None of these" in browser.one("#status").text


def test_the_address_names_the_episode_that_is_shown(browser, pages):
    browser.open(pages / PAGES[0])
    browser.open(pages / PAGES[0], f"#episode={browser.offered()[0]}")
    for choose in (
        lambda: browser.choose("episode", browser.offered()[-1]),
        lambda: browser.choose("outcome", "Time limit"),
        lambda: browser.choose("outcome", "Collision"),
        lambda: browser.press(browser.one("[data-place='Top left']")),
    ):
        choose()
        assert browser.current_url.endswith(f"#episode={browser.value('episode')}")


def test_the_focus_stays_where_the_user_is_and_in_view(browser, pages):
    seen = """const element = document.activeElement, box = element.getBoundingClientRect();
        const below = document.querySelector(".stamp").getBoundingClientRect().bottom;
        const outlined = getComputedStyle(element).outlineStyle == "solid";
        return outlined && box.top >= below - 1 && box.top < innerHeight ? element.id : "lost " + element.id"""

    def press(*keys, shift=False):
        chain = ActionChains(browser)
        chain = chain.key_down(Keys.SHIFT).send_keys(*keys).key_up(Keys.SHIFT) if shift else chain.send_keys(*keys)
        chain.perform()
        return browser.execute_script(seen)

    browser.open(pages / PAGES[0])
    for _ in range(2):  # The second time, the address is already that of the link.
        browser.all("td a")[0].send_keys(Keys.ENTER)
        WebDriverWait(browser, 20).until(lambda _: browser.execute_script(seen) == "stage")
    assert [press(Keys.TAB) for _ in range(5)] == ["step", "back", "toggle", "forward", "speed"]
    assert [press(Keys.TAB, shift=True) for _ in range(6)][-2:] == ["stage", "link"]
    assert press(Keys.ENTER) == "link"
    for name in ("episode", "place", "hit", "failure", "outcome"):
        assert press(Keys.TAB, shift=True) == press(Keys.DOWN) == name


def test_a_finger_that_scrolls_over_the_player_does_not_scrub(browser, pages):
    browser.screen(375)
    browser.open(pages / PAGES[0])
    for selector in ("[data-column=linear]", "#stage"):
        script = (
            "arguments[0].scrollIntoView({block: 'center'}); return [arguments[0].getBoundingClientRect(), scrollY]"
        )
        box, top = browser.execute_script(script, browser.one(selector))
        for kind, ups in (("touchStart", [0]), *(("touchMove", [up]) for up in (5, 30, 90)), ("touchEnd", [])):
            points = [{"x": box["x"] + box["width"] / 2 + up / 10, "y": box["y"] + 20 - up} for up in ups]
            browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        WebDriverWait(browser, 20).until(lambda _, top=top: browser.execute_script("return scrollY") > top)
        assert browser.value("step") == 0


def test_each_episode_has_a_link_or_a_command(browser, pages, tmp_path):
    browser.open(pages / PAGES[0])
    absent, link = min(set(range(300)) - set(browser.offered())), browser.all("td a")[-1]
    for _ in range(2):
        browser.choose("outcome", "Goal")
        browser.press(link)
        WebDriverWait(browser, 20).until(lambda _: browser.value("episode") == int(link.text))
    assert browser.one("#link").get_attribute("href") == browser.current_url
    browser.open(pages / PAGES[0], f"#episode={absent}")
    assert f"Episode {absent} is not in this page" in browser.one("#status").text
    assert browser.current_url.endswith(f"#episode={browser.value('episode')}")
    words = browser.one("#status").text.split("velodyne-eval ")[1].split()
    ran(*(pages / "run" if word == "RUN" else word for word in words), "--format=html", "--output", tmp_path)
    browser.open(tmp_path / "report.html", f"#episode={absent}")
    assert_plays(browser, Run(pages / "run").trace(absent))


def test_a_comparison_plays_both_and_leads_to_its_runs(browser, pages):
    browser.open(pages / PAGES[1])
    assert f"{HOSTILE} minus DWA" in browser.one(".verdict").text
    link = browser.one("td a[href^='#episode']")
    browser.press(link)
    WebDriverWait(browser, 20).until(lambda _: browser.value("episode") == int(link.text))
    assert_plays(browser, *(Run(pages / name).trace(int(link.text)) for name in RUNS))
    browser.follow("DWA")
    assert browser.one("h1").text == "Evaluation of DWA"
    browser.follow("Back to the comparison")
    assert browser.one("h1").text == "Paired comparison"


def test_a_comparison_counts_each_sides_outcomes(browser, pages):
    browser.open(pages / PAGES[1])
    counts = [[Run(pages / name).counts[key] for key in ("goal", "collision", "time_limit")] for name in RUNS]
    assert [[int(cell) for cell in row[1:]] for row in browser.table("Outcomes")] == counts


def test_a_ranking_leads_to_each_checkpoint(browser, pages):
    for name in (FILE_NAME, "poor.pth"):
        browser.open(pages / PAGES[2])
        browser.follow(name)
        assert name[:-4] in browser.one("h1").text and browser.offered()
        browser.follow("Back to the ranking")
        assert browser.one("h1").text == "Checkpoint ranking"


def test_a_study_opens_with_its_verdicts_and_marks_them(browser, pages):
    data = json.loads((pages / "study" / "study.json").read_text())
    browser.open(pages / PAGES[3])
    assert [line.text for line in browser.all(".verdict p")] == data["findings"]
    assert "A world with a long name 0" in data["findings"][1] and "Dice" in data["findings"][1]
    seen = set()
    for cell in data["cells"][:9]:
        row = [each["method"] for each in data["cells"]].index(cell["method"]) + 1
        shown = browser.one(f"tbody tr:nth-child({row}) td:nth-child({int(cell['world'][-1]) + 3})")
        marks = bool(shown.find_elements("css selector", "strong")), shown.text.startswith("≈")
        assert marks == (cell["standing"] == "best", cell["standing"] == "too_close")
        seen.add(cell["standing"])
    assert seen == {"best", "too_close", "worse"}


def test_a_studys_cell_lists_its_runs_and_each_leads_back(browser, pages):
    rates = json.loads((pages / "study" / "study.json").read_text())["cells"][0]["success_by_seed"]
    browser.open(pages / PAGES[3])
    assert len(set(rates)) == 2
    for seed, rate in enumerate(rates):
        browser.press(browser.one("td a"))
        links = browser.all("tr:target a")
        assert len(links) == 2 and links[seed].text == f"seed {seed} ({rate:.1%})"
        browser.press(links[seed])
        assert f"= {rate:.1%}" in browser.one(".verdict").text and browser.offered()
        browser.follow("Back to the study")


def test_a_confirmation_plays_both_simulators_and_leads_to_its_runs(browser, pages):
    first = json.loads((pages / "confirm" / "confirmation.json").read_text())["disagreements"][0]
    browser.open(pages / PAGES[4], f"#episode={first['episode']}")
    real = Run(pages / "confirm" / "gazebo").trace(first["played_as"])
    assert_plays(browser, Run(pages / "run").trace(first["episode"]), real)
    browser.follow("run")
    assert browser.one("h1").text == f"Evaluation of {HOSTILE}"


def test_a_folder_from_release_1_gets_the_player(browser, tmp_path):
    for name in ("complete", "over_ros"):
        ran("report", DATA / "format_1" / name, "--format", "html", "--output", tmp_path)
        browser.open(tmp_path / "report.html", "#episode=2")
        assert_plays(browser, Run(DATA / "format_1" / name).trace(2))


def test_the_first_screen_answers_and_the_simulator_stays_in_view(browser, pages):
    header, episodes = read_run(pages / "run")
    failures = [each["failure"] for each in episodes if each["failure"]]
    browser.screen(375)
    browser.open(pages / PAGES[0])
    rate, cause = browser.all(".verdict p")[:2]
    assert f"{header['summary']['goal']} of 300" in rate.text and cause.rect["y"] + cause.rect["height"] < 700
    assert f"Main cause of failure: {FAILURE_TITLES[max(failures, key=failures.count)].lower()}" in cause.text
    text = browser.one("body").text
    assert text.count("built-in simulator") == 2 and "SPL" in text and "Success weighted by path length" in text
    top = "scrollTo(0, 3000); return document.querySelector('.stamp').getBoundingClientRect().top"
    assert browser.execute_script(top) == 0


def test_the_skills_open_with_findings_and_lead_to_a_failure_on_its_course(browser, pages):
    data = json.loads((pages / "skills/skills.json").read_text())
    browser.open(pages / PAGES[5])
    text = browser.one("body").text
    assert text.index(data["findings"][0]["text"]) < text.index("Limits")
    assert len(browser.all("section:not(.play) > figure")) == len(data["skills"]) == 10
    browser.follow("Door: width")
    section = browser.one(":target")
    assert section.text.startswith("Door")
    link = browser.execute_script("return arguments[0].querySelector('td a')", section)
    episode = int(link.text)
    door_levels = data["skills"][1]["levels"]
    assert door_levels[0]["first_episode"] <= episode < door_levels[-1]["first_episode"]
    browser.press(link)
    WebDriverWait(browser, 20).until(lambda _: browser.value("episode") == episode)
    stage, robot = browser.one("#stage").rect, browser.one(".robot").rect
    assert 0 < robot["x"] - stage["x"] < stage["width"] and robot["width"] > stage["width"] / 50
    assert_plays(browser, Run(pages / "skills/runs/policy").trace(episode))


@pytest.mark.parametrize("page", PAGES)
def test_it_fits_a_phone_and_paper_and_names_stay_text(browser, pages, page, tmp_path):
    overflow = "return document.documentElement.scrollWidth - document.documentElement.clientWidth"
    browser.screen(340, scheme="dark")
    browser.open(pages / page)
    assert browser.execute_script(overflow) == 0 and not browser.all("img, b, i") and len(browser.all("script")) <= 2
    assert browser.one("body").value_of_css_property("background-color") == "rgba(21, 24, 30, 1)"
    browser.screen(690, media="print")  # A4, less its margins.
    assert browser.execute_script(overflow) == 0
    assert max(each.rect["x"] + each.rect["width"] for each in browser.all("table")) <= 690
    (tmp_path / "page.pdf").write_bytes(b64decode(browser.print_page()))
    sheets = subprocess.check_output(["pdftotext", tmp_path / "page.pdf", "-"], text=True).split("\f")[:-1]
    assert all(browser.one(".stamp").text[:30] in sheet for sheet in sheets)


@pytest.mark.parametrize("page", PAGES)
def test_print_keeps_each_table_and_figure_on_one_sheet(browser, pages, page, tmp_path):
    browser.open(pages / page)
    count = browser.execute_script("""
        const blocks = document.querySelectorAll("section:not(.play) :is(.table, figure)");
        const mark = (text) => Object.assign(document.createElement("div"), {textContent: text});
        blocks.forEach((block, n) => { block.prepend(mark(`begins${n}.`)); block.append(mark(`ends${n}.`)); });
        return blocks.length""")
    (tmp_path / "page.pdf").write_bytes(b64decode(browser.print_page()))
    sheets = subprocess.check_output(["pdftotext", tmp_path / "page.pdf", "-"], text=True).split("\f")
    whole = [any(f"begins{n}." in sheet and f"ends{n}." in sheet for sheet in sheets) for n in range(count)]
    assert count > 2 and all(whole)


@pytest.mark.parametrize("page", PAGES[1:])
def test_a_job_links_to_each_of_its_exports(browser, pages, page):
    browser.open(pages / page)
    folder = (pages / page).parent
    linked = {Path(unquote(urlsplit(link.get_attribute("href")).path)) for link in browser.all(".exports a")}
    written = {*folder.glob(f"{Path(page).stem}.*"), *folder.glob("figures/*")} - {pages / page}
    assert linked == written and len(linked) >= 4


def test_a_copied_table_has_no_notes(browser, pages):
    browser.open(pages / PAGES[0])
    block = browser.one(".table")
    copied = browser.execute_script(
        """getSelection().setBaseAndExtent(arguments[0].querySelector("table"), 0, arguments[0].nextElementSibling, 0);
        return getSelection().toString()""",
        block,
    )
    assert "It ran out of steps" in block.text and "Wilson" in block.text
    assert [line.count("\t") for line in copied.strip().splitlines()] == [5] * 6


def test_on_a_phone_a_wide_table_keeps_its_row_names(browser, pages):
    browser.screen(340)
    browser.open(pages / PAGES[3])
    name, _, figure = browser.all("tbody tr:nth-child(2) td")[:3]
    before = name.rect["x"], figure.rect["x"]
    browser.execute_script("document.querySelector('.scroll').scrollLeft = 150")
    assert (name.rect["x"], figure.rect["x"]) == pytest.approx((before[0], before[1] - 150), abs=1)
    assert name.rect["width"] < 170


def test_without_javascript_the_tables_still_read(browser, pages):
    browser.open(pages / PAGES[0])
    tables = [each.text for each in browser.all("table")]
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    browser.open(pages / PAGES[0])
    assert [each.text for each in browser.all("table")] == tables and all(tables)
    assert not browser.one("#player").is_displayed() and "needs JavaScript" in browser.one("body").text
