"""Per-example difficulty scores, computed from arrays. `registry` defines every score."""
