"""Reading users' files as they are really saved, and writing ours safely."""
