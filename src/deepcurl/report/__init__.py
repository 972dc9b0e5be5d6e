"""The HTML report, the figures and the terminal summary of a finished study."""
