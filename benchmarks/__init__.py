"""Speed, memory and quality benchmarks of DeepCurl against its baselines. Run them with `make bench`."""
