"""Match the examples of two studies: by content hashes, then by nearly equal content, or else by ids and labels."""
