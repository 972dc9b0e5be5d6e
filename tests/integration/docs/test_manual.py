"""The manual's generated text is current, its links resolve, and its examples run."""

import re
import runpy

import pytest
import yaml
from helpers.paths import CHECKOUT
from scipy.stats import spearmanr
from snakemake.utils import update_config

from deepcurl.pipeline.validation import resolve_config

DOCS = CHECKOUT / "docs"
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def read_prose(page):
    """Return the text of `page` without its code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def list_links(page):
    """Return the target path and the anchor, or "", of each relative link in `page`."""
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page))
    return [((page.parent / target).resolve() if target else page, anchor) for target, anchor in links]


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def generator():
    """The global names of docs/generate.py."""
    return runpy.run_path(str(DOCS / "generate.py"))


def test_generated_files_are_current(generator):
    expected_texts = generator["generate_files"]()
    stale_files = [path.name for path, text in expected_texts.items() if path.read_text(encoding="utf-8") != text]
    assert stale_files == [], "run `make reference`"


def test_docstring_sections_become_markdown(generator):
    docstring = """Add two numbers.

    Args:
        first: An int | float,
            such as: 1.
        **options: Ignored.

    Returns:
        The sum.

    A last paragraph.
    """
    assert generator["format_docstring"](docstring).split("\n\n") == [
        "Add two numbers.",
        "| parameter | description |\n|---|---|\n"
        "| `first` | An int \\| float, such as: 1. |\n| `**options` | Ignored. |",
        "**Returns:** The sum.",
        "A last paragraph.",
    ]


@pytest.mark.parametrize(
    "text", [text for page in PAGES for text in read_code_blocks(page, "yaml") if "ensembles:" in text]
)
def test_config_examples_are_valid(text):
    raw_config = yaml.safe_load(text)
    assert list(resolve_config(raw_config).studies) == list(raw_config["studies"])


def test_local_files_example_overrides_every_study_of_the_reproduction():
    (text,) = read_code_blocks(DOCS / "reproduction.md", "yaml")
    config = yaml.safe_load((CHECKOUT / "studies" / "cifar10h_small.yaml").read_text())
    update_config(config, yaml.safe_load(text))
    assert {study.data for study in resolve_config(config).studies.values()} == {"data/cifar10_test.parquet"}


def test_link_targets_exist():
    links = [(page.name, target) for page in PAGES for target, _ in list_links(page)]
    assert links
    assert [(page_name, target.name) for page_name, target in links if not target.exists()] == []


def test_link_anchors_match_a_heading():
    links = [(page.name, target, anchor) for page in PAGES for target, anchor in list_links(page) if anchor]
    assert links
    assert [(name, target.name, anchor) for name, target, anchor in links if anchor not in list_anchors(target)] == []


def test_readme_links_to_every_page():
    linked_paths = {target for target, _ in list_links(CHECKOUT / "README.md")}
    assert [page.name for page in DOCS.glob("*.md") if page.resolve() not in linked_paths] == []


def test_api_examples_run_and_give_consistent_scores():
    namespace = {}
    for code in read_code_blocks(DOCS / "api.md", "python"):
        exec(code, namespace)
    assert namespace["wine_scores"].query("label_issue")[["id", "suggested_label"]].values.tolist() == [[3, 0]]
    scores = namespace["scores"]
    assert scores.label.tolist() == namespace["labels"].tolist()
    batches = [ids for ids, _, _ in namespace["loader"]]
    assert len(batches) == 200
    assert scores.difficulty[batches[0].numpy()].max() <= 0.3
    assert spearmanr(scores.difficulty, -namespace["dynamics"].aum)[0] > 0.4
