"""`latchwork demo`. The `director` runs the `scenes`, whose `cast` of real processes play the roles in `actors`."""
