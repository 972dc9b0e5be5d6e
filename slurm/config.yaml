# snakemake --cores all --profile slurm
# Memory and time follow from the size of the data, and rise with each retry. docs/clusters.md has the details.

default-resources:
  # slurm_partition: gpu      # default: the cluster's own; "gpu,cpu" lets Slurm choose among several
  # slurm_account: my-lab     # default: your own
  # gpu_model: a100
  gpu: 1                      # for the steps that can use one; 0 on a cluster without GPUs
  # gpu_mem_mb: 16000         # of one GPU; it bounds the members that share a job
  cpus_per_task: 4            # for the steps that can use several

# Where the GPU partition refuses jobs without a GPU, name another for the two rules that make such jobs:
# set-resources:
#   scores: {slurm_partition: cpu}
#   diagnostics: {slurm_partition: cpu}

executor: slurm
jobs: 100                     # queued or running at once
local-cores: 4                # of the submitting host, which downloads, decodes and reports
retries: 3
keep-going: true
keep-incomplete: true         # files are written atomically, and a stopped job must not delete what it had finished
latency-wait: 60
slurm-requeue: true
slurm-status-command: squeue  # needs no accounting database
slurm-init-seconds-before-status-checks: 40
