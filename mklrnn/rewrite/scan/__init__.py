"""The anatomy of a scan."""
