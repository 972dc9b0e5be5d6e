# Aggregate the members into one row of scores for each example.


rule scores:
    """Compute prediction depth, C-score, forgetting, angular gap and the other scores, and flag issues.

    Runs `scores:write_scores`.
    """
    input:
        dataset=rules.prepare.output,
        auxiliary_data=rules.attach.output,
        decisions=rules.decide.output,
        issues=rules.survey.output,
        embeddings=get_inputs("scores", "backbone"),
        members=get_inputs("scores", "train", "heads"),
        probes=get_inputs("scores", "probe", "probe_heads"),
        rescoring=get_inputs("scores", "second_opinion"),
        stale=get_stale_marker("scores"),
    output:
        scores=report("<study>/scores.parquet", **TABLE),
        probabilities="<study>/probabilities.parquet",
        members=report("<study>/members.parquet", **TABLE),
        reliability=report("<study>/reliability.parquet", **TABLE),
    log:
        "<study>/logs/scores.log",
    group:
        "scoring"
    threads: get_threads("scores")
    resources:
        **get_resources("scores"),
    params:
        worker=get_worker_command("scores"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule diagnostics:
    """Measure calibration, probe accuracy by layer, and the detection of flipped labels.

    Runs `scores:write_diagnostics`.
    """
    input:
        dataset=rules.prepare.output,
        auxiliary_data=rules.attach.output,
        decisions=rules.decide.output,
        issues=rules.survey.output,
        members=get_inputs("diagnostics", "train", "heads"),
        probes=get_inputs("diagnostics", "probe", "probe_heads"),
        rescoring=get_inputs("diagnostics", "second_opinion"),
        scores=rules.scores.output,
        stale=get_stale_marker("diagnostics"),
    output:
        calibration=report("<study>/calibration.parquet", **TABLE),
        bins="<study>/calibration_bins.parquet",
        layers=report("<study>/layers.parquet", **TABLE),
        detection="<study>/detection.parquet",
        confusion="<study>/human_confusion.parquet",
    log:
        "<study>/logs/diagnostics.log",
    group:
        "scoring"
    threads: get_threads("diagnostics")
    resources:
        **get_resources("diagnostics"),
    params:
        worker=get_worker_command("diagnostics"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule correlations:
    """Correlate each pair of scores (Spearman), with bootstrap intervals.

    Runs `scores:write_correlations`.
    """
    input:
        scores=rules.scores.output,
        stale=get_stale_marker("correlations"),
    output:
        correlations=report("<study>/correlations.parquet", **TABLE),
    log:
        "<study>/logs/correlations.log",
    localrule: True
    threads: get_threads("correlations")
    resources:
        **get_resources("correlations"),
    params:
        worker=get_worker_command("correlations"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"
