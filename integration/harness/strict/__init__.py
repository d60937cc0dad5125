"""Providers that refuse what the real ones refuse, and the official SDKs in talk with them."""
