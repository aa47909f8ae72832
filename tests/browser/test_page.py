"""The report's page at work in headless Chromium, which is found on the PATH or named by $CHROMIUM."""

import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import hornbeam as xgb

MARKUP = "</script><img src=x><b>\"'&amp;"
RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        MARKUP: np.where(RNG.random(300) < 0.15, np.nan, RNG.normal(size=300)),
        "kind": pd.Categorical(RNG.choice(["a", "b", "c", "d", "<i>e</i>"], 300)),
    }
)
Y = 2 * X[MARKUP].fillna(1.5).to_numpy() + X["kind"].cat.codes.to_numpy() % 2 + RNG.normal(size=300)


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, and checks afterwards that it raised nothing and asked for nothing else."""
    page, path, troubles = browser.new_page(offline=True), tmp_path / "report.html", []
    page.set_default_timeout(5000)
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: request.url != path.as_uri() and troubles.append(request.url))

    def opened(text):
        path.write_text(text, "utf-8")
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert troubles == []


def report_of(labels=Y, data=X, **params):
    model = xgb.XGBRegressor(**{"n_estimators": 5, "max_depth": 3} | params).fit(X, labels)
    return xgb.report(model, data, labels)


def slide(page, name, notch):
    """Moves a slider, and gives the text beside it."""
    page.locator(f"input[name={name}]").fill(str(notch))
    return page.locator(f"label:has(input[name={name}]) output").inner_text()


def gain(page):
    return float(page.locator(".verdict").get_attribute("data-gain"))


@pytest.mark.parametrize(
    ("labels", "params"),
    [
        (Y, {}),
        (Y, {"reg_alpha": 3, "max_delta_step": 2, "min_child_weight": 20, "monotone_constraints": (1, 0)}),
        (np.column_stack([Y, Y**2]), {"multi_strategy": "multi_output_tree", "monotone_constraints": (1, 0)}),
    ],
)
def test_sliders_give_the_gains_that_python_gives(show, labels, params):
    report = report_of(labels, **params)
    page = show(report.to_html())
    for index, split in enumerate(report.splits):
        page.locator("#splits > .choices button").nth(index).click()
        assert 2 * gain(page) == pytest.approx(split.stored_gain, rel=1e-4)
        assert page.locator(".agrees").count() == 1
        gains = split.gains(float(slide(page, "lambda", 300)))
        for position in np.unique(np.linspace(1, len(gains) - 2, 6).astype(int)):
            slide(page, "position", position)
            if np.isnan(gains[position]):
                assert page.locator(".verdict").inner_text().startswith("Not allowed")
            else:
                assert 2 * gain(page) == pytest.approx(gains[position], abs=1e-9)


def test_the_button_jumps_to_the_best_candidate(show):
    report = report_of()
    page, split = show(report.to_html()), report.splits[0]
    reg_lambda = float(slide(page, "lambda", 400))
    slide(page, "position", 2)
    page.get_by_label("Missing values go left").set_checked(not split.missing_left)
    assert 2 * gain(page) == pytest.approx(split.gains(reg_lambda, not split.missing_left)[2])
    page.get_by_text("Jump to best").click()
    gains = np.array([split.gains(reg_lambda, left) for left in (False, True)])
    left, position = np.unravel_index(np.nanargmax(gains), gains.shape)
    assert int(page.locator("input[name=position]").input_value()) == position
    assert page.get_by_label("Missing values go left").is_checked() == left
    assert 2 * gain(page) == pytest.approx(np.nanmax(gains))
    page.get_by_role("button", name="As trained").click()
    assert 2 * gain(page) == pytest.approx(split.stored_gain, rel=1e-4)


def test_leaf_weights_are_the_models_and_gamma_prunes(show):
    model = xgb.train({"max_depth": 1, "eta": 1}, xgb.DMatrix(X, Y), 1)
    page, leaves = show(xgb.report(model, X, Y).to_html()), model.trees_to_dataframe()[1:]
    for row, column in (("Leaf weight", "Gain"), ("Hessian mass", "Cover")):
        cells = page.locator("tr", has_text=row).locator("td").all_inner_texts()
        assert [float(text.replace("−", "-")) for text in cells] == pytest.approx(list(leaves[column]), 1e-3)
    verdicts = set()
    for notch in range(0, 1001, 100):
        pruned = float(slide(page, "gamma", notch)) >= gain(page)
        assert page.locator(".verdict").inner_text().startswith("Pruned" if pruned else "Splits")
        verdicts.add(pruned)
    assert verdicts == {False, True}


def test_other_data_is_said_to_differ(show):
    assert show(report_of(data=X[::-1]).to_html()).locator(".differs").count() == 1


def test_each_point_has_an_area_that_follows_its_hessian(show):
    model = xgb.XGBClassifier(n_estimators=3, min_child_weight=0).fit(
        data := np.arange(40.0)[:, None], Y[:40] > 1
    )
    report = xgb.report(model, data, Y[:40] > 1, nodes=[(2, 0)], min_rows=1)
    circles = show(report.to_html()).locator("circle.group")
    radii, heights = np.array(
        circles.evaluate_all("all => all.map(c => [c.r.baseVal.value, c.cy.baseVal.value])")
    ).T
    chances = model.predict_proba(data, iteration_range=(0, 2))[:, 1]
    assert np.corrcoef(heights, chances - (Y[:40] > 1))[0, 1] == pytest.approx(-1)
    np.testing.assert_allclose(ratios := radii**2 / (chances * (1 - chances)), ratios[0], rtol=1e-4)


def test_names_stay_text_behind_every_button(show):
    classes = np.array([MARKUP, "<b>", "z"])[np.digitize(Y, [0, 2])]
    model = xgb.XGBClassifier(n_estimators=3).fit(X, classes, eval_set=[(X, classes)], verbose=False)
    page = show(xgb.report(model, X, classes, title=MARKUP).to_html())
    assert page.title() == MARKUP and page.locator("section").count() == 5
    for button in page.locator("section > .choices button").all():
        button.click()
        assert page.locator("img, b, svg i").count() == 0
        assert not re.search(r"NaN|undefined|null|\[object", page.locator("main").inner_html())
    assert MARKUP in page.locator("#effects h3").all_inner_texts()
    assert "<i>e</i>" in page.locator("#effects").text_content()


@pytest.mark.parametrize("params", [{"gamma": 1e9}, {"n_estimators": 0}])
def test_a_model_without_splits_has_a_page(show, params):
    assert show(report_of(**params).to_html()).get_by_text("The model has no splits").count() == 1


def test_a_notebook_can_show_two_reports(show):
    page = show('<meta charset="utf-8">' + report_of()._repr_html_() + report_of(reg_lambda=9)._repr_html_())
    first, second = (frame.content_frame for frame in page.locator("iframe").all())
    before = gain(first), gain(second)
    slide(first, "lambda", 900)
    assert gain(first) < before[0] and gain(second) == before[1] < before[0]
