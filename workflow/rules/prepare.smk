# Read, validate and download everything before any model runs. These rules stay on the submitting host.


rule prepare:
    """Decode the dataset once, into one array of square images.

    Runs `prepare:prepare_dataset`.
    """
    input:
        stale=get_stale_marker("prepare"),
    output:
        images="<study>/prepared/data/images.npy",
        examples="<study>/prepared/data/examples.parquet",
        skipped="<study>/prepared/data/skipped.parquet",
        summary="<study>/prepared/data/summary.json",
    log:
        "<study>/logs/prepare.log",
    localrule: True
    threads: get_threads("prepare")
    resources:
        **get_resources("prepare"),
    params:
        worker=get_worker_command("prepare"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule attach:
    """Read the test set, the sets to search for leaks, the votes, the annotations and the extra scores.

    Runs `prepare:prepare_auxiliary_data`.
    """
    input:
        dataset=rules.prepare.output,
        stale=get_stale_marker("attach"),
    output:
        summary="<study>/prepared/attached.json",
        skipped="<study>/skipped.parquet",
    log:
        "<study>/logs/attach.log",
    localrule: True
    threads: get_threads("attach")
    resources:
        **get_resources("attach"),
    params:
        worker=get_worker_command("attach"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule decide:
    """Apply the review decisions: keep, relabel or drop.

    Runs `prepare:apply_decisions`.
    """
    input:
        dataset=rules.prepare.output,
        stale=get_stale_marker("decide"),
    output:
        labels="<study>/prepared/decided.parquet",
    log:
        "<study>/logs/decide.log",
    localrule: True
    threads: get_threads("decide")
    resources:
        **get_resources("decide"),
    params:
        worker=get_worker_command("decide"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule check:
    """Check that the scores which the curricula order by will exist.

    Runs `prepare:validate_curricula`.
    """
    input:
        auxiliary_data=rules.attach.output,
        stale=get_stale_marker("check"),
    output:
        checked="<study>/prepared/checked.json",
    log:
        "<study>/logs/check.log",
    localrule: True
    threads: get_threads("check")
    resources:
        **get_resources("check"),
    params:
        worker=get_worker_command("check"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule fetch:
    """Download a timm model's pretrained weights.

    Runs `prepare:fetch_weights`.
    """
    input:
        stale=get_stale_marker("fetch"),
    output:
        weights="<study>/pretrained/{model}.safetensors",
    log:
        "<study>/logs/fetch-{model}.log",
    localrule: True
    threads: get_threads("fetch")
    resources:
        **get_resources("fetch"),
    params:
        worker=get_worker_command("fetch"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"
