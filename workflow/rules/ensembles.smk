# Train and probe the members of an ensemble.
#
# One job runs a group of members in one process. `{models}` names the group and its last step: `resnet18.0-7.probe` takes
# members 0 to 7 from the job's rule through `probe`. The job declares only a manifest, so that a failure or a retry
# deletes no member's files. The rules at the end name those files, and make each a target.


rule train:
    """Train members on their splits, recording training dynamics and held-out logits.

    A member that an earlier ensemble trains identically is copied from it. Runs `ensembles:train_ensemble_member`.
    """
    input:
        dataset=rules.prepare.output,
        identical_members=get_inputs("train", "train"),
        votes=get_inputs("train", "attach"),
        prerequisites=get_prerequisites("train"),
        stale=get_stale_marker("train"),
    output:
        manifest=temp(touch("<study>/.deepcurl/groups/train-{models}.done")),
    log:
        "<study>/logs/train-{models}.log",
    priority: get_training_priority
    threads: get_threads("train")
    resources:
        **get_resources("train"),
    params:
        worker=get_worker_command("train"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule features:
    """Extract each example's features at each layer of trained members, to Parquet.

    Runs `ensembles:extract_member_features`.
    """
    input:
        dataset=rules.prepare.output,
        members=get_inputs("features", "train"),
        votes=get_inputs("features", "attach"),
        stale=get_stale_marker("features"),
    output:
        manifest=temp(touch("<study>/.deepcurl/groups/features-{models}.done")),
    log:
        "<study>/logs/features-{models}.log",
    threads: get_threads("features")
    resources:
        **get_resources("features"),
    params:
        worker=get_worker_command("features"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule probe:
    """Probe each layer with k-NN, for prediction depth, and take cosines with class vectors, for the angular gap.

    Runs `ensembles:probe_member`.
    """
    input:
        dataset=rules.prepare.output,
        members=get_inputs("probe", "train", "features"),
        votes=get_inputs("probe", "attach"),
        stale=get_stale_marker("probe"),
    output:
        manifest=temp(touch("<study>/.deepcurl/groups/probe-{models}.done")),
    log:
        "<study>/logs/probe-{models}.log",
    threads: get_threads("probe")
    resources:
        **get_resources("probe"),
    params:
        worker=get_worker_command("probe"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule train_target:
    """The files that `train` writes for one member."""
    input:
        group=get_member_group("train"),
    output:
        weights="<study>/ensembles/{ensemble}/member_{member}/weights.pt",
        logits="<study>/ensembles/{ensemble}/member_{member}/logits.parquet",
        dynamics="<study>/ensembles/{ensemble}/member_{member}/dynamics.parquet",
    localrule: True


rule features_target:
    """The file that `features` writes for one member."""
    input:
        group=get_member_group("features"),
    output:
        features="<study>/ensembles/{ensemble}/member_{member}/features.parquet",
    localrule: True


rule probe_target:
    """The files that `probe` writes for one member."""
    input:
        group=get_member_group("probe"),
    output:
        votes="<study>/ensembles/{ensemble}/member_{member}/neighbours.parquet",
        cosines="<study>/ensembles/{ensemble}/member_{member}/cosines.parquet",
    localrule: True
