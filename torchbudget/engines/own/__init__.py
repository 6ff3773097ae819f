"""Users' attribute learners: functions for one run, batched, paid for and checked."""
