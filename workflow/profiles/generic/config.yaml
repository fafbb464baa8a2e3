# For any queue with a submit command. Give yours with --cluster-generic-submit-cmd; it can use {threads},
# {resources.mem_mb}, {resources.runtime} (minutes) and {resources.gpu}. The one here is Slurm's.
executor: cluster-generic
cluster-generic-submit-cmd: >-
  sbatch --parsable --cpus-per-task={threads} --mem={resources.mem_mb} --time={resources.runtime}
  $(test {resources.gpu} = 0 || echo --gpus={resources.gpu}) --output=.snakemake/log/job-%j.log
jobscript: jobscript.sh
jobs: 100
# Each retry asks for twice the memory and time.
retries: 2
latency-wait: 60
group-components:
  - read=4
