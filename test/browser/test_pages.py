"""Each kind of page, used as a reader would use it."""

import json
import re
import shutil
import subprocess
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
from made_runs import StandIn, save_demo
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import WebDriverWait
from support import DATA, read_run

from velodyne_eval import load_baseline
from velodyne_eval.analysis.replay_scans import bins_seen
from velodyne_eval.cli.main import main
from velodyne_eval.data import WORLDS_DIR
from velodyne_eval.execution import executor
from velodyne_eval.report.wording import FAILURE_TITLES
from velodyne_eval.rollout.trace import LINEAR, TIME, X
from velodyne_eval.store.reader import Run
from velodyne_eval.task.movers import discs_of

HOSTILE = "</script></style><img src=x onerror=alert(1)>\"' &amp; {{7*7}} <!--<script>"
FILE_NAME = "javascript:a#b?c%20 <i>é.pth"
PAGES = "run/report.html", "compare/comparison.html", "rank/ranking.html", "study/study.html"
PAGES += "confirm/confirmation.html", "skills/skills.html"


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
        worlds = [{"world": "clutter-v1", "name": f"A world with a long name {number}"} for number in range(9)]
        methods = {HOSTILE: {"load_paths": ["actors/*.pth"]}, "DWA": {"policy": "dwa"}}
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
        for value in set(column) - {""}:
            browser.choose(name, titles.get(value, value))
            assert browser.offered() == held[column[held] == value].tolist() != []
        browser.choose(name, "")
    assert any(HOSTILE in each for each in run.hits)
    browser.press(browser.one("[data-place='Top left']"))
    ends, third_m = run.last_rows(held)[:, 1:3], run.task.map_bounds[2] / 3
    assert browser.offered() == held[(ends[:, 0] < -third_m) & (ends[:, 1] > third_m)].tolist() != []
    assert len(browser.all(".ending")) == len(browser.offered())
    browser.choose("outcome", "Goal")
    browser.choose("failure", FAILURE_TITLES["hit_wall"])
    assert "No episode" in browser.one("#status").text and not browser.one("#stage").is_displayed()


def test_each_episode_has_a_link_or_a_command(browser, pages, tmp_path):
    browser.open(pages / PAGES[0])
    absent, link = min(set(range(300)) - set(browser.offered())), browser.all("td a")[-1]
    for _ in range(2):
        browser.choose("outcome", "Goal")
        browser.press(link)
        WebDriverWait(browser, 20).until(lambda _: browser.value("episode") == int(link.text))
    assert browser.one("#status a").get_attribute("href") == browser.current_url
    browser.open(pages / PAGES[0], f"#episode={absent}")
    assert not browser.one("#stage").is_displayed()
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
    assert_plays(browser, *(Run(pages / name).trace(int(link.text)) for name in ("run", "elsewhere")))
    browser.follow("DWA")
    assert browser.one("h1").text == "Evaluation of DWA"


def test_a_ranking_leads_to_each_checkpoint(browser, pages):
    for name in (FILE_NAME, "poor.pth"):
        browser.open(pages / PAGES[2])
        browser.follow(name)
        assert name[:-4] in browser.one("h1").text and browser.offered()


def test_a_study_leads_to_each_cell(browser, pages):
    browser.open(pages / PAGES[3])
    figure = browser.all("table")[0].find_elements("css selector", "tr:last-child a")[0]
    rate = figure.text.split()[0]
    browser.press(figure)
    assert browser.one("h1").text == "Evaluation of DWA" and f"= {rate}%" in browser.one(".verdict").text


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


def test_without_javascript_the_tables_still_read(browser, pages):
    browser.open(pages / PAGES[0])
    tables = [each.text for each in browser.all("table")]
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    browser.open(pages / PAGES[0])
    assert [each.text for each in browser.all("table")] == tables and all(tables)
    assert not browser.one("#player").is_displayed() and "needs JavaScript" in browser.one("body").text
