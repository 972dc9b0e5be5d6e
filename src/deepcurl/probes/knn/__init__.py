"""Cosine nearest-neighbor search, on FAISS or torch. The entry point is `neighbors.find_nearest_neighbors`."""
