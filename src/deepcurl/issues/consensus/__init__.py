"""Combine several annotators' labels with the models' held-out predictions. `inference` is the entry point."""
