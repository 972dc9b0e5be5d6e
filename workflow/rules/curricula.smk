# Train students in the order of a score, and test whether that helps.


rule ranks:
    """Rank the examples by each score, and select subsets.

    Runs `curricula:write_ranks`.
    """
    input:
        scores=rules.scores.output,
        stale=get_stale_marker("ranks"),
    output:
        ranks="<study>/ranks.parquet",
    log:
        "<study>/logs/ranks.log",
    localrule: True
    priority: 1
    threads: get_threads("ranks")
    resources:
        **get_resources("ranks"),
    params:
        worker=get_worker_command("ranks"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule students:
    """Train a group of students: a grid search first, then the best cell of each arm on new seeds.

    Each run writes `students/runs/KEY.json`. Runs `curricula:train_students`.
    """
    input:
        dataset=rules.prepare.output,
        test_set=rules.attach.output,
        ranks=rules.ranks.output,
        leaks=rules.leaks.output,
        grid_search=get_inputs("students", "students"),
        prerequisites=get_prerequisites("students"),
        stale=get_stale_marker("students"),
    output:
        manifest=temp(touch("<study>/.deepcurl/groups/students-{models}.done")),
    log:
        "<study>/logs/students-{models}.log",
    priority: 1
    threads: get_threads("students")
    resources:
        **get_resources("students"),
    params:
        worker=get_worker_command("students"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule verdict:
    """Compare each curriculum with i.i.d. training and with a random order, by paired significance tests.

    Runs `curricula:write_verdict`.
    """
    input:
        ranks=rules.ranks.output,
        leaks=rules.leaks.output,
        students=get_inputs("verdict", "students"),
        stale=get_stale_marker("verdict"),
    output:
        runs=report("<study>/curricula.parquet", **TABLE),
        curves="<study>/curves.parquet",
        verdict=report("<study>/verdict.parquet", **TABLE),
        subsets="<study>/shares.parquet",
    log:
        "<study>/logs/verdict.log",
    localrule: True
    threads: get_threads("verdict")
    resources:
        **get_resources("verdict"),
    params:
        worker=get_worker_command("verdict"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"
