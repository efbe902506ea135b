"""Where a false B comes from: one file for each kind of negative."""
