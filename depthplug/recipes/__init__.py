"""Running an experiment that a YAML file describes: its commands, and where they run."""
