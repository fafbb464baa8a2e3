# mdreduce run --profile slurm --default-resources slurm_account=ACCOUNT slurm_partition=PARTITION
executor: slurm
jobs: 100
# Each retry asks for twice the memory and time.
retries: 2
latency-wait: 60
# sacct would hang on a cluster without accounting.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
group-components:
  - read=4
