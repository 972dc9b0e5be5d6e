# DeepCurl: train ensembles, score each example's difficulty, and compare curricula.
# docs/workflow.md has the graph of these rules. Each rule's docstring names its function in src/deepcurl/pipeline/jobs/.
# In paths, <study> stands for results/{study}.


include: "workflow/rules/common.smk"
include: "workflow/rules/prepare.smk"
include: "workflow/rules/ensembles.smk"
include: "workflow/rules/issues.smk"
include: "workflow/rules/frozen.smk"
include: "workflow/rules/scores.smk"
include: "workflow/rules/curricula.smk"
include: "workflow/rules/prediction.smk"
include: "workflow/rules/report.smk"


rule all:
    """Build each study in `run`, up to its report."""
    default_target: True
    input:
        report=expand(rules.report.output, study=STUDIES),
        ranks=expand(rules.ranks.output, study=STUDIES),
        predictions=expand(rules.predict.output, study=STUDIES),
        features=list_kept_features,
        figures_and_tables=list_report_files,


rule all_prepared:
    """Read and validate the data, without training."""
    input:
        checks=expand(rules.check.output, study=STUDIES),


rule all_scores:
    """Stop at the scores."""
    input:
        scores=expand(rules.scores.output, study=STUDIES),


rule all_curricula:
    """Stop at the comparison of the curricula."""
    input:
        verdicts=expand(rules.verdict.output, study=STUDIES_WITH_CURRICULA),
