"""Which server has a key, and how many replicas must confirm a write to it.

A survey (`single`, `sentinel`, `cluster`) answers both in a `Layout`. The `Topology` keeps the latest one.
"""
