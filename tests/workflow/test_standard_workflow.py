"""The workflow as Snakemake's own tools see it: rules, lint, modules and reports."""

import itertools
import json
import re
import zipfile

import pytest
from helpers.paths import CHECKOUT
from helpers.studies import FROZEN
from helpers.workflow_project import SCORES, WorkflowProject, build_tiny_study

from deepcurl.pipeline.plan import Plan
from deepcurl.pipeline.steps import STEPS

PARENT_SNAKEFILE = """
module deepcurl:
    snakefile: {snakefile!r}
    config: json.load(open("config.json"))
    prefix: "difficulty"

use rule * from deepcurl as deepcurl_*

rule count_rows:
    input: "difficulty/results/tiny/scores.parquet", "difficulty/results/tiny/verdict.parquet"
    output: "size.txt"
    shell: "wc -c {{input}} > {{output}}"
"""
HANDLERS = """
onstart: deepcurl.onstart()
onsuccess: deepcurl.onsuccess()
onerror: deepcurl.onerror()
"""


@pytest.fixture
def study_with_every_step(new_study):
    new_study.study["ensembles"] |= {"frozen": FROZEN, "identical": {**new_study.ensemble, "k": 3}}
    new_study.study["curricula"]["easy"]["a"] = [0.4, 0.8]
    new_study.study |= {"second_opinion": "timm/test_vit.r160_in1k", "keep_features": True}
    return new_study


def test_lint_finds_nothing(new_study):
    new_study.run_snakemake("--lint")
    assert "Congratulations" in new_study.output


def test_each_rule_names_the_function_of_its_step():
    text = "".join(path.read_text() for path in (CHECKOUT / "workflow/rules").glob("*.smk"))
    functions = dict(re.findall(r'^rule (\w+):\n    """[^"]*?Runs\s+`([\w:]+)`\.', text, re.MULTILINE))
    assert functions == {name: step.function for name, step in STEPS.items()}


def test_rules_declare_the_inputs_and_outputs_of_their_jobs(study_with_every_step, monkeypatch):
    """The rules name their files for Snakemake, and the job definitions name them for the cache."""
    project = study_with_every_step
    project.config["members_per_job"] = 1
    project.run_snakemake("--dry-run")
    monkeypatch.chdir(project.directory)
    plan, checked_steps = Plan({"studies": {"tiny": project.study}}, 1), set()
    study = plan.studies["tiny"]
    blocks = [
        dict(re.findall(r"^ *(\w+)[: ]+(.*)", block.partition("resources:")[0], re.MULTILINE))
        for block in re.split(r"\n(?= *(?:local)?rule )", project.output)
    ]
    files_by_job, jobs = {}, []
    for block in blocks:
        if (step := block.get("rule", block.get("localrule", "")).rstrip(":")) in STEPS:
            wildcards = dict(pair.split("=") for pair in block["wildcards"].split(", "))
            own_jobs = [job for chain in plan.list_chains(step, wildcards) for job in chain]
            outputs = set(block["output"].split(", "))
            files_by_job |= {job.name: outputs for job in own_jobs}
            jobs.append((own_jobs, {path for path in block["input"].split(", ") if "-changed" not in path}))
            assert STEPS[step].is_grouped or outputs == set(own_jobs[0].spec.outputs)
            checked_steps |= {job.step for job in own_jobs}
    assert checked_steps == STEPS.keys()
    for own_jobs, inputs in jobs:
        names = {name for job in own_jobs for name in job.spec.inputs} - {job.name for job in own_jobs}
        names |= set(study.prerequisites) if any(job.definition.requires_validation for job in own_jobs) else set()
        assert inputs == {path for name in names for path in files_by_job[name]}, own_jobs[0].name


def test_diagram_in_the_docs_has_the_dependencies_of_the_rules(study_with_every_step):
    diagram = re.search(r"```mermaid\n.*?\n(.*?)```", (CHECKOUT / "docs/workflow.md").read_text(), re.DOTALL)[1]
    drawn_edges = set()
    for line in diagram.splitlines():
        sources, targets = (re.findall(r"\w+", side) for side in line.split(">"))
        drawn_edges |= set(itertools.product(sources, targets))
    settings = study_with_every_step.study
    without_backbone = settings | {"ensembles": {"net": study_with_every_step.ensemble}}
    studies = Plan({"studies": {"all": settings, "trained": without_backbone}}, 1).studies.values()
    actual_edges = set()
    for job in (study.get_job(name) for study in studies for step in STEPS for name in study.list_job_names(step)):
        inputs = [*job.spec.inputs, *(job.study.prerequisites if job.definition.requires_validation else [])]
        actual_edges |= {(name[0], job.step) for name in inputs if name[0] != job.step}
    assert drawn_edges <= actual_edges
    for _ in STEPS:
        drawn_edges |= {
            (source, target) for source, middle in drawn_edges for start, target in drawn_edges if middle == start
        }
    assert actual_edges <= drawn_edges


def test_workflow_runs_as_a_module_with_a_prefix_and_is_then_up_to_date(tmp_path, reference_study):
    project = WorkflowProject(tmp_path, reference_study.study)
    project.results, project.options = "difficulty/results", ["--cores", "1"]
    snakefile = "import json\n" + PARENT_SNAKEFILE.format(snakefile=str(CHECKOUT / "Snakefile"))

    def run_parent(*arguments):
        (tmp_path / "config.json").write_text(json.dumps({"studies": {"tiny": project.study}}))
        return project.run_snakemake("size.txt", *arguments)

    (tmp_path / "Snakefile").write_text(snakefile)
    assert {"deepcurl_prepare", "deepcurl_train", "deepcurl_verdict"} <= run_parent()
    project.assert_same_tables(reference_study)
    assert not (tmp_path / "results").exists()
    assert run_parent() == set()

    (tmp_path / "Snakefile").write_text(snakefile + HANDLERS)
    project.ensemble["calibration"] = "brier"
    assert "deepcurl_train" not in (rules := run_parent())
    assert "deepcurl_scores" in rules
    assert (project.paths.state / "run.json").exists()
    assert run_parent() == set()


def test_snakemake_report_has_the_tables_and_figures(completed_study):
    completed_study.run_snakemake()
    completed_study.run_snakemake("--report", "report.zip")
    names = {name.rpartition("/")[2] for name in zipfile.ZipFile(completed_study.directory / "report.zip").namelist()}
    figures = {path.name for path in completed_study.paths.figures.iterdir()}
    tables = {path.name for path in completed_study.paths.tables.iterdir()}
    assert {"layers.png", "layers.pdf"} <= figures
    assert {"verdict.html", "verdict.csv", "verdict.tex"} <= tables
    assert {"correlations.pdf", "summary.json", *tables} <= names
    assert {"scores.parquet", "correlations.parquet", "verdict.parquet", "correlations.png", *figures} <= names


@pytest.mark.parametrize("results", [".", "./out/", "{directory}/absolute"])
def test_any_spelling_of_the_results_directory_plans_the_same_jobs(tmp_path, results):
    project = WorkflowProject(tmp_path, build_tiny_study(tmp_path))
    project.results = results.format(directory=tmp_path)
    assert project.count_planned_jobs("all_scores")["train"] == 2


def test_manifest_of_an_interrupted_run_does_not_stand_for_its_group(completed_study):
    (manifests := completed_study.paths.state / "groups").mkdir(exist_ok=True)
    (manifests / "probe-net.0-1.probe.done").touch()
    completed_study.ensemble["k"] = 3
    assert completed_study.count_planned_jobs(SCORES)["probe"] == 2
