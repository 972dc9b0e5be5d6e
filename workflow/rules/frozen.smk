# Ensembles of linear heads on a frozen backbone, or on the user's embeddings.


rule backbone:
    """Run a frozen backbone once, and store its layers for all members.

    Runs `frozen:extract_backbone_features`.
    """
    input:
        dataset=rules.prepare.output,
        prerequisites=get_prerequisites("backbone"),
        stale=get_stale_marker("backbone"),
    output:
        features="<study>/ensembles/{ensemble}/features.parquet",
    log:
        "<study>/logs/backbone-{ensemble}.log",
    group:
        "embedding"
    priority: 2
    threads: get_threads("backbone")
    resources:
        **get_resources("backbone"),
    params:
        worker=get_worker_command("backbone"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule heads:
    """Train a head for each member, on the reviewed labels and with duplicates on one side of each split.

    Runs `frozen:train_heads`.
    """
    input:
        dataset=rules.prepare.output,
        decisions=rules.decide.output,
        duplicates=rules.survey.output,
        features=get_inputs("heads", "backbone"),
        prerequisites=get_prerequisites("heads"),
        stale=get_stale_marker("heads"),
    output:
        manifest="<study>/ensembles/{ensemble}/heads.json",
    log:
        "<study>/logs/heads-{ensemble}.log",
    group:
        "frozen"
    priority: 1
    threads: get_threads("heads")
    resources:
        **get_resources("heads"),
    params:
        worker=get_worker_command("heads"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule probe_heads:
    """Probe the backbone's layers with k-NN for each member's split.

    Runs `frozen:probe_heads`.
    """
    input:
        dataset=rules.prepare.output,
        decisions=rules.decide.output,
        duplicates=rules.survey.output,
        features=get_inputs("probe_heads", "backbone"),
        heads=rules.heads.output,
        neighbors=rules.search.output,
        votes=get_inputs("probe_heads", "attach"),
        stale=get_stale_marker("probe_heads"),
    output:
        manifest="<study>/ensembles/{ensemble}/probes.json",
    log:
        "<study>/logs/probe_heads-{ensemble}.log",
    group:
        "frozen"
    threads: get_threads("probe_heads")
    resources:
        **get_resources("probe_heads"),
    params:
        worker=get_worker_command("probe_heads"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"
