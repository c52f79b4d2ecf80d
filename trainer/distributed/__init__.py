"""The ranks of a job: Horovod, the session and the watchdog."""
