# faceparity run --workflow-profile slurm. It replaces profiles/default, so it repeats those settings.
executor: slurm
jobs: 100
# Outputs can take a while to show on a shared file system.
latency-wait: 60
rerun-incomplete: true
rerun-triggers: [mtime]
nolock: true
scheduler: greedy
# On a cluster these cannot follow from the cores of the machine that submits.
set-threads:
  detect: 4
  embed: 4
  pack: 4
  cluster: 1
  learn: 5
  calibrate: 1
