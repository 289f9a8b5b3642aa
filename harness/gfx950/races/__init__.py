"""Races: between the waves of a workgroup on LDS, and between workgroups on global memory."""
