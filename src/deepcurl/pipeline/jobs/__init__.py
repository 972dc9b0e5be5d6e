"""The function of each step, in a module for each file of `workflow/rules/`.

A function reads its input files, calls the stage packages and writes its outputs. Its parameters after `context` are
the `arguments` in `pipeline/definitions.py`. A function that trains networks is a generator, so that a group can
interleave several. One that returns a string declares a hash of its content, which later jobs use in place of its key.
"""
