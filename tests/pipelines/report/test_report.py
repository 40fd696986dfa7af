"""Three nights' report, in a real browser, and what MLflow shows of them."""

import base64
import json
import re
import shutil
from types import SimpleNamespace

import mlflow
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import yeanay
from support import read_table, shop_config
from yeanay.commands.rollback import rollback
from yeanay.report.page import render

pytestmark = pytest.mark.slow
MODEL = "a_model_with_a_very_long_name_that_nobody_would_want_to_have_cut"
NIGHTS = ("2025-06-09", "2025-06-16", "2025-06-23")
# Every piece of text that is shown, with its box and its size on the screen.
TEXTS = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), found = [];
  while (walker.nextNode()) {
    const node = walker.currentNode, range = document.createRange(), parent = node.parentElement;
    if (!node.data.trim() || parent.closest("style, metadata")) continue;
    range.selectNodeContents(node);
    const matrix = parent.getScreenCTM ? parent.getScreenCTM() : {a: 1, b: 0};
    const size = parseFloat(getComputedStyle(parent).fontSize) * Math.hypot(matrix.a, matrix.b);
    for (const box of range.getClientRects())
      found.push({text: node.data, size, left: box.left, right: box.right, top: box.top, bottom: box.bottom});
  }
  return found;
}"""


@pytest.fixture(scope="module")
def site(spark, shop, tracking_uri, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    shop.to_csv(folder / "log.csv", index=False)
    models = {MODEL: {"type": "bpr", "rank": 8}, "plain": {"type": "bpr", "rank": 8, "negatives": False}}
    config = shop_config(
        *(f"input.path={folder}/log.csv", f"warehouse={folder}", f"tracking.uri={tracking_uri}", "name=report"),
        *(f"models={json.dumps(models)}", f"recommend={{model: {MODEL}, caution: 0.1}}", "similar.k=5", "horizon=28d"),
    )
    records, lists = [], []
    for night in NIGHTS:
        records.append(yeanay.run(config, spark, as_of=night))
        lists.append(read_table(folder, "recommendations").astype({"user_id": int, "item_id": int}))
    page = (folder / f"reports/{records[-1].run_id}.html").read_text()
    client = mlflow.MlflowClient(tracking_uri, tracking_uri)
    return SimpleNamespace(config=config, records=records, lists=lists, page=page, client=client)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def check_texts(page, width):
    texts = pd.DataFrame(page.evaluate(TEXTS))
    assert texts["size"].min() >= 11
    assert texts["left"].min() >= 0 and texts["right"].max() <= width
    both = texts.reset_index().merge(texts.reset_index(), how="cross").query("index_x < index_y")
    across = both[["right_x", "right_y"]].min(axis=1) - both[["left_x", "left_y"]].max(axis=1)
    down = both[["bottom_x", "bottom_y"]].min(axis=1) - both[["top_x", "top_y"]].max(axis=1)
    assert both[(across > 1) & (down > 1)][["text_x", "text_y"]].values.tolist() == []


@pytest.mark.parametrize("width", [1280, 390, 320])
def test_nothing_overflows_overlaps_or_is_too_small(site, browser, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.set_content(site.page.replace("<details>", "<details open>"))
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    check_texts(page, width)
    charts = page.eval_on_selector_all("img", "images => images.map(image => [image.src, image.width])")
    assert len(charts) == 5
    for source, chart_width in charts:
        drawing = base64.b64decode(source.partition(",")[2]).decode()
        page.set_content(f"<style>body {{ margin: 0 }} svg {{ width: {chart_width}px; height: auto }}</style>{drawing}")
        check_texts(page, chart_width)


def test_the_last_lists_are_held_against_the_events_that_followed(site, shop):
    start, end = (pd.Timestamp(night).timestamp() for night in NIGHTS[1:])
    followed = shop[shop["time"].between(start, end, "right") & (shop["event"] != "view")]
    last = followed.sort_values(["time", "event"]).groupby(["user", "item"])["event"].last().reset_index()
    before, after = site.lists[1:]
    last = last[last["user"].isin(before["user_id"])]
    found = before.merge(last, left_on=["user_id", "item_id"], right_on=["user", "item"])["event"].value_counts()
    changes = site.records[-1].changes
    assert changes.outcome.users == last.query("event == 'purchase'")["user"].nunique()
    assert changes.outcome.precision.value == pytest.approx(found["purchase"] / 10 / changes.outcome.users)
    assert changes.outcome.fdr.value == pytest.approx(found["refund"] / 10 / last["user"].nunique())
    compared = after[after["user_id"].isin(before["user_id"])]
    assert changes.turnover == pytest.approx(1 - len(compared.merge(before, on=["user_id", "item_id"])) / len(compared))


def test_the_first_lines_keep_training_and_caution_apart(site):
    header = re.search(r"<header.*</header>", site.page, re.DOTALL)[0]
    claims = re.search(r'<section id="claims">.*?</section>', site.page, re.DOTALL)[0]
    assert f"Published: {MODEL} with caution 0.1" in header and "new events" in header
    for subject in ("Against the trending list", "From training on dislikes", "From caution 0.1"):
        assert subject in header and subject in claims
    assert f"{MODEL} minus plain" in claims and f"{MODEL}+caution minus {MODEL}" in claims


def test_a_log_without_dislikes_has_no_word_of_them(spark, site, tmp_path):
    settings = [f"warehouse={tmp_path}", "labels=[{label: positive}]", "models={}", "recommend={}", "name=likes"]
    config = yeanay.load_config(site.config, settings)
    page = render(config, yeanay.run(config, spark), [], [])
    assert "hits in 1,000 slots" in page and not re.search("dislike|negative|FDR", page)


def test_mlflow_shows_few_metrics_and_each_run_describes_one_set_of_lists(site):
    record = site.records[-1]
    night = site.client.get_run(record.run_id)
    assert 20 < len(night.data.metrics) <= 30
    assert "ingest_seconds" in mlflow.artifacts.load_dict(f"{night.info.artifact_uri}/metrics.json")
    children = site.client.search_runs([night.info.experiment_id], f"tags.mlflow.parentRunId = '{record.run_id}'")
    assert {child.info.run_name for child in children} == set(record.comparison.results)
    for name, run in [(record.comparison.winner.name, night), *((child.info.run_name, child) for child in children)]:
        assert float(run.data.params["caution"]) == record.comparison.results[name].option.caution
        assert run.data.metrics["dislikes_per_1000"] == pytest.approx(
            1000 * record.comparison.figure(name, "fdr").value
        )


def test_a_version_says_what_it_is_and_whether_it_was_rolled_back(site, spark):
    def last_version():
        return site.client.get_model_version("report", str(len(NIGHTS)))

    assert last_version().tags.items() >= {"model": MODEL, "caution": "0.1", "rolled_back": "false"}.items()
    assert "to 2025-06-22" in last_version().description and "ndcg_at_10" in last_version().description
    rollback(site.config, spark)
    assert last_version().tags["rolled_back"] == "true" and last_version().description.startswith("Rolled back.")
    rollback(site.config, spark, to=site.records[-1].run_id)
    assert last_version().tags["rolled_back"] == "false" and last_version().description.startswith(MODEL)


def test_evaluating_again_leaves_no_stale_metric(site, spark):
    config = yeanay.load_config(site.config, ["destination=again"])
    with pytest.raises(yeanay.YeanayError, match="yeanay train --set destination=again"):
        yeanay.run(config, spark, stage="evaluate")
    trained = yeanay.run(config, spark, stage="train")
    assert yeanay.run(config, spark, stage="evaluate").run_id == trained.run_id
    again = site.client.get_run(
        yeanay.run(yeanay.load_config(config, ["recommend.k=4"]), spark, stage="evaluate").run_id
    )
    assert "ndcg_at_4" in again.data.metrics and "ndcg_at_10" not in again.data.metrics
    assert (again.data.params["recommend.k"], again.data.tags["trained_by"]) == ("4", trained.run_id)
