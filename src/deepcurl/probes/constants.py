"""Constants of feature extraction that planning and storage need, in a module that imports without torch."""

EMBEDDING_LAYER = "embedding"
"""Name of the backbone's output, which is the head's input."""
SOFTMAX_LAYER = "softmax"
"""Name of the head's class probabilities."""
GRADIENT_NORM = "gradient_norm"
"""Name of the norm of the margin's gradient with respect to the image, which is extracted with the layers."""

MAX_HOST_FEATURE_BYTES = 2**30
"""Memory budget for the layers that a member is probed from, on a CPU."""
