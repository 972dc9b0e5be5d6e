"""Feature extractors: the built-in architectures, timm's models and custom modules."""
