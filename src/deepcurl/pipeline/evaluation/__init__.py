"""`deepcurl evaluate`: whether cleaning the labels improves a student's accuracy on a test set."""
