"""Transformers' and GluonNLP's weights, names, files and log lines, in and out."""
