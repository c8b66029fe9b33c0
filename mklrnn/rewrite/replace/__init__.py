"""The graph that stands in for a scan and for its gradient."""
