"""Read data that earlier releases stored, so that upgrading retrains no member and loses no decision.

`tests/integration/compatibility` checks these migrations on studies that those releases wrote.
"""
