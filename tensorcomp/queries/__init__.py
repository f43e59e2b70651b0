"""The questions that a model answers, each through the one pipeline in `engine`."""
