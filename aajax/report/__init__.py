"""Plots, pictures and the HTML report, made from what a run wrote."""
