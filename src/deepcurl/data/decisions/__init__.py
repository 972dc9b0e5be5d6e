"""Review decisions: identifying their examples, reading them from files, and storing them in a study.

`docs/decisions.md` specifies the file format and the rules.
"""

KEEP, RELABEL, DROP, UNDO = ACTIONS = "keep", "relabel", "drop", "undo"
