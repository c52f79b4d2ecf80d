"""This machine: its devices, its health and its Horovod build."""
