"""Changes to queues that commit with an SQL transaction: what the Django and SQLAlchemy adapters share.

`changes` checks a call and makes a row of it. `table` has the SQL that reads and removes rows, and `applying` moves
them to their queues exactly once. `relay` decides which worker does that, and `bell` wakes it. `store` keeps what
operators see.
"""
