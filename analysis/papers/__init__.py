"""The papers' figures and claims, and what our runs make of them. The report draws them."""
