"""The HTML reports of `run` and `classify`: their data, templates and scripts."""
