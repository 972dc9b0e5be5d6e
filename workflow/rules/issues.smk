# Find duplicates, outliers, low-quality images and leaks. The rule `scores` flags label errors.


rule search:
    """Build the k-NN graph of an ensemble's embeddings: its backbone's, or its first member's.

    Runs `issues:build_knn_graph`.
    """
    input:
        dataset=rules.prepare.output,
        model=get_inputs("search", "backbone", "train"),
        stale=get_stale_marker("search"),
    output:
        neighbors="<study>/ensembles/{ensemble}/neighbours.parquet",
    log:
        "<study>/logs/search-{ensemble}.log",
    group:
        "embedding"
    priority: 1
    threads: get_threads("search")
    resources:
        **get_resources("search"),
    params:
        worker=get_worker_command("search"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule survey:
    """Detect duplicates, and measure each example's image quality and its distance from the others.

    Runs `issues:detect_image_issues`.
    """
    input:
        dataset=rules.prepare.output,
        neighbors=get_inputs("survey", "search"),
        stale=get_stale_marker("survey"),
    output:
        issues="<study>/prepared/survey.parquet",
        neighbors="<study>/neighbours.parquet",
    log:
        "<study>/logs/survey.log",
    priority: 1
    threads: get_threads("survey")
    resources:
        **get_resources("survey"),
    params:
        worker=get_worker_command("survey"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule leaks:
    """Find the examples of the test set and other sets that duplicate the data's.

    Runs `issues:detect_leaks`.
    """
    input:
        dataset=rules.prepare.output,
        other_sets=rules.attach.output,
        neighbors=get_inputs("leaks", "search"),
        duplicates=rules.survey.output,
        stale=get_stale_marker("leaks"),
    output:
        leaks=report("<study>/leaks.parquet", **TABLE),
        images="<study>/prepared/leaks.npy",
    log:
        "<study>/logs/leaks.log",
    threads: get_threads("leaks")
    resources:
        **get_resources("leaks"),
    params:
        worker=get_worker_command("leaks"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule second_opinion:
    """Embed the candidate label errors with a larger backbone, for rescoring.

    Runs `issues:embed_rescoring_rows`.
    """
    input:
        dataset=rules.prepare.output,
        decisions=rules.decide.output,
        duplicates=rules.survey.output,
        members=get_inputs("second_opinion", "train", "heads"),
        prerequisites=get_prerequisites("second_opinion"),
        stale=get_stale_marker("second_opinion"),
    output:
        embeddings="<study>/prepared/second_opinion.parquet",
    log:
        "<study>/logs/second_opinion.log",
    threads: get_threads("second_opinion")
    resources:
        **get_resources("second_opinion"),
    params:
        worker=get_worker_command("second_opinion"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"
