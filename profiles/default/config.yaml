# Snakemake reads this on every run. DeepCurl keeps its own records beside the results, and they need no repair after a
# crash: files are written atomically, job records hold their settings, and locks end with their process.
nolock: true
ignore-incomplete: true
drop-metadata: true
rerun-triggers: [mtime]
scheduler: greedy
