# Cache files are named by their settings and code, so only a forced rerun upstream needs noticing.
rerun-triggers: mtime
rerun-incomplete: true
# The workflow holds a lock of its own, which a killed run cannot leave behind.
nolock: true
scheduler: greedy
