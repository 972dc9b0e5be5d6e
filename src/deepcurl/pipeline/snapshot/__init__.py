"""`deepcurl snapshot`: score the members that have finished."""
