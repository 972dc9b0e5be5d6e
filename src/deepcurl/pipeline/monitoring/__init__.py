"""`deepcurl status`: what jobs and controllers write about their progress, and how it is read and shown."""
