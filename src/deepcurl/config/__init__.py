"""Settings: their definitions, which need only the standard library, and their loading. It imports no stage."""
