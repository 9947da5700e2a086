"""Figures that describe a representation or a decision, and judge no limit."""
