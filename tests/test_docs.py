"""The manual's code runs, its links lead somewhere, and the examples do what they say."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"```python\n(.*?)```", re.DOTALL)


def text_of(page):
    return page.read_text("utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE.search(text_of(page))], ids=lambda page: page.name
)
def test_the_code_of_a_page_runs_in_order(page, tmp_path, monkeypatch, run_python):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(CODE.findall(text_of(page))), "utf-8")
    printed = run_python("import runpy; runpy.run_path('page.py', run_name='__main__'); print('finished')")
    assert printed.endswith("finished\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", CODE.sub("", text_of(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(PAGES[0])] == []


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("churn", lambda found: found["auc"] > 0.75 and Path("churn.html").exists()),
        ("insurance", lambda found: abs(found["balance"] - 1) < 0.08 and min(np.diff(found["quotes"])) >= 0),
        ("search_ranking", lambda found: found["ndcg"] > 0.88),
        ("serving", lambda found: found["difference"] < 1e-6),
    ],
)
def test_examples(name, holds, tmp_path, monkeypatch):
    if name == "serving":
        pytest.importorskip("xgboost")
    monkeypatch.chdir(tmp_path)
    assert holds(runpy.run_path(ROOT / "examples" / f"{name}.py"))
