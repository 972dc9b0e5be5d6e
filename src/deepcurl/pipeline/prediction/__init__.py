"""Apply a finished study to new examples. These modules read the study, and write nothing in it."""
