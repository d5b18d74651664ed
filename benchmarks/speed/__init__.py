"""The rows, the table and the plot of compare_speed.py."""
