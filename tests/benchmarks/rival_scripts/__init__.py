"""What users would write instead of running augtune, and the tasks on which they are compared."""
