"""Compares what two runs printed and wrote, and tells results from noise."""
