"""Reduced models: the protocol and the catalogue."""
