"""Sending trials through a provider's batch API, at half the price."""
