"""A study on disk: reading and writing the files in `paths.StudyPaths`.

The stage packages compute on arrays. This package loads their inputs and stores their results, and `pipeline` decides
when.
"""
