"""Dataset input and output: read a source, prepare it for a study, record review decisions and export the result."""
