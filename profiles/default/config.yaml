rerun-incomplete: true
# The workflow's own records see changes of settings, inputs and code.
rerun-triggers: [mtime]
# The workflow holds a lock of its own, which a killed run cannot leave behind.
nolock: true
scheduler: greedy
