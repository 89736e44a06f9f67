"""Hosts that forward their journals, and the hub that keeps them."""
