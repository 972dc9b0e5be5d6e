"""Read finished studies: as tables and features, and in comparison with each other."""
