"""A private Ray on this machine: starting it safely, watching it and cleaning up after it."""
