"""Hydra's config groups, installed as `hiernn.conf`."""
