"""`deepcurl plan`: estimate the cost of the work that remains."""
