"""From documents to a memory-mapped token store."""
