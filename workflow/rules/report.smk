# Draw the results.


rule heat_map:
    """Draw the Spearman correlations as a heat map.

    Runs `report:write_heat_map`.
    """
    input:
        correlations=rules.correlations.output,
        stale=get_stale_marker("heat_map"),
    output:
        heat_map=report("<study>/correlations.png", **FIGURE),
        pdf=report("<study>/correlations.pdf", **FIGURE),
    log:
        "<study>/logs/heat_map.log",
    localrule: True
    threads: get_threads("heat_map")
    resources:
        **get_resources("heat_map"),
    params:
        worker=get_worker_command("heat_map"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"


rule report:
    """Write the self-contained page for reviewing issues, the summary, `figures/` and `tables/`.

    Runs `report:write_report`.
    """
    input:
        dataset=rules.prepare.output,
        auxiliary_data=rules.attach.output,
        decisions=rules.decide.output,
        issues=rules.survey.output,
        members=get_inputs("report", "train", "heads"),
        probes=get_inputs("report", "probe", "probe_heads"),
        rescoring=get_inputs("report", "second_opinion"),
        scores=rules.scores.output,
        diagnostics=rules.diagnostics.output,
        correlations=rules.correlations.output,
        heat_map=rules.heat_map.output,
        leaks=rules.leaks.output,
        verdict=get_inputs("report", "verdict"),
        stale=get_stale_marker("report"),
    output:
        page=report("<study>/report.html", category="{study}", subcategory="Report"),
        summary=report("<study>/summary.json", category="{study}", subcategory="Report"),
        provenance=report("<study>/provenance.json", category="{study}", subcategory="Report"),
    log:
        "<study>/logs/report.log",
    localrule: True
    threads: get_threads("report")
    resources:
        **get_resources("report"),
    params:
        worker=get_worker_command("report"),
    conda:
        ENVIRONMENT
    shell:
        "{params.worker} >> {log:q} 2>&1"
