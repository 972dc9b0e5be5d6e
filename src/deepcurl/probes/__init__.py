"""Extraction of per-layer features, and the k-NN probes and class vectors that are computed from them."""
