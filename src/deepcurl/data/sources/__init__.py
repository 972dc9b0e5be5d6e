"""Find, fingerprint and read a dataset source.

`discovery.find_source_files` turns a path into `SourceFiles` without decoding anything, `fingerprints` hashes those,
and `loading.open_source` reads them into a `DatasetSource`. `in_memory` builds one from Python objects.

Snakemake imports this package on every parse, so this file imports nothing.
"""
