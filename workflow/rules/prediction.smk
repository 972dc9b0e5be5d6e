# Apply the finished study to its own unlabeled rows.


rule predict:
    """Predict a label for each unlabeled row, detect its issues, and rank the rows for labeling.

    Runs `prediction:predict_unlabeled_rows`.
    """
    input:
        dataset=rules.prepare.output,
        scores=rules.scores.output,
        stale=get_stale_marker("predict"),
    output:
        predictions=report("<study>/predictions.parquet", **TABLE),
    log:
        "<study>/logs/predict.log",
    threads: get_threads("predict")
    resources:
        **get_resources("predict"),
    params:
        worker=get_worker_command("predict"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"
